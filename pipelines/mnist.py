"""MNIST with the MLP. A long search with the real learner, for half the default budget."""

import ndf

if __name__ == "__main__":
    data = ndf.load_data("mnist")
    policy = ndf.train_policy(
        data,
        out="checkpoints/mnist.safetensors",
        mode="order",
        epochs=2,
        subset=60_000,
        proxy=False,
        episodes=320,
    )
    print(policy.about["finding"])
    result = ndf.apply_policy(data, policy, out="checkpoints/mnist", epochs=2)
    print(f"Test accuracy {result['test_accuracy']:.2%} in {result['train_seconds']:.1f} s")
