"""IMDB sentiment with the LSTM."""

import ndf

if __name__ == "__main__":
    data = ndf.load_data("imdb")
    policy = ndf.train_policy(data, out="checkpoints/imdb.safetensors")
    print(policy.about["finding"])
    result = ndf.apply_policy(data, policy, out="checkpoints/imdb")
    print(f"Test accuracy {result['test_accuracy']:.2%} in {result['train_seconds']:.1f} s")
