"""`ndf inspect`"""

import click

from ndf.cli import options


@click.command()
@click.argument("policy", metavar="FILE|NAME")
@options.as_json
def inspect(as_json: bool, policy: str) -> None:
    """Show where a policy came from and what it keeps."""
    from ndf.cli.display import show
    from ndf.policy.file import metadata
    from ndf.report.label_page import cases_table
    from ndf.report.tables import keep_table, policy_facts
    from ndf.selectors import methods
    from ndf.selectors.baselines import BASELINES

    method = methods.find_method(policy)
    if method.policy is None:
        baseline = BASELINES[method.baseline]
        setting = f" In {method.baseline}:X, X is {baseline.setting}." if baseline.setting else ""
        record = {"baseline": method.baseline, "rule": baseline.rule, "setting": baseline.setting}
        show(as_json, record, f"{method.name} is a baseline. {baseline.rule}{setting}")
        return
    if method.cleaner:
        about = method.cleaner.about
        show(
            as_json,
            metadata(method.cleaner),
            cases_table(about["cases"]),
            *about["lessons"],
            about["finding"],
        )
        return
    saved, keeps = metadata(method.policy), methods.keep_table(method.policy)
    finding = method.policy.about.get("finding", "")
    show(as_json, {**saved, "keeps": keeps}, policy_facts(saved), keep_table(keeps), finding)
