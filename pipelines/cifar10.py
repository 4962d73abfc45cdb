"""CIFAR-10: the convnet on a CPU, ResNet-18 on a GPU."""

import ndf

if __name__ == "__main__":
    data = ndf.load_data("cifar10")
    policy = ndf.train_policy(data, out="checkpoints/cifar10.safetensors")
    print(policy.about["finding"])
    result = ndf.apply_policy(data, policy, out="checkpoints/cifar10")
    print(f"Test accuracy {result['test_accuracy']:.2%} in {result['train_seconds']:.1f} s")
