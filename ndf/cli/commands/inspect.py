"""`ndf inspect`"""

import shlex

import click

from ndf.cli import options


@click.command()
@click.argument("policy", metavar="FILE|NAME")
@click.option("--all", "everything", is_flag=True, help="Also list every setting in the policy's file.")
@options.as_json
def inspect(as_json: bool, everything: bool, policy: str) -> None:
    """Show where a policy came from and what it keeps."""
    from ndf.cli.display import next_steps, show
    from ndf.policy.file import metadata
    from ndf.report.conclusions import policy_conclusion
    from ndf.report.label_page import cases_table
    from ndf.report.tables import keep_tables, policy_facts
    from ndf.selectors import methods
    from ndf.selectors.baselines import BASELINES

    method = methods.find_method(policy)
    measure = f"ndf compare DATA --policy {shlex.quote(policy)} --out comparison"
    advice = next_steps({"to measure whether it helps on your data": measure})
    if method.policy is None:
        baseline = BASELINES[method.baseline]
        setting = f" In {method.baseline}:X, X is {baseline.setting}." if baseline.setting else ""
        record = {"baseline": method.baseline, "rule": baseline.rule, "setting": baseline.setting}
        show(as_json, record, f"{method.name} is a baseline. {baseline.rule}{setting}\n", advice)
        return
    saved = metadata(method.policy)
    tables = [policy_facts(saved)] * everything
    if method.cleaner:
        tables += [cases_table(cases)] if (cases := saved["about"].get("cases")) else []
    else:
        saved["keeps"] = methods.keep_table(method.policy)
        tables += [] if method.policy.keeps_everything else keep_tables(saved["keeps"])
    show(as_json, saved, *tables, policy_conclusion(method.name, saved) + "\n", advice)
