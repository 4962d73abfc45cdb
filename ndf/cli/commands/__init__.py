"""One file for each command. Each imports what it needs when it runs, which keeps `ndf --help` quick."""

from ndf.cli.commands import apply_policy, compare, demo, export, inspect, predict, sample, train_policy

ALL = (
    demo.demo,
    sample.sample,
    train_policy.train_policy,
    apply_policy.apply_policy,
    compare.compare,
    inspect.inspect,
    predict.predict,
    export.export,
)
