"""`judge`: the model judge, on finished Harbor jobs."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orca_pipeline.cli.shared import Shared, shown
from orca_pipeline.errors import InputError

if TYPE_CHECKING:
    from orca_pipeline.llm.config import ModelSettings
    from orca_pipeline.model_settings import ModelsTable


def _option(*names: str, metavar: str, text: str) -> object:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def judge(
    shared: Shared,
    jobs: Annotated[Path, _option("-jd", "--jobs-dir", metavar="JOBS", text="A Harbor job, or a folder of jobs.")],
    dataset: Annotated[str, _option("--dataset", metavar="REVISION", text="The revision that ran: its folder or id.")],
    out: Annotated[
        Path | None, _option("-od", "--output-dir", metavar="OUT", text="Default: results, in the data folder.")
    ] = None,
    effort: Annotated[
        str | None, _option("-e", "--effort", metavar="LEVEL", text="How hard the judge reasons.")
    ] = None,
    model: Annotated[str | None, _option("--model", metavar="NAME", text="Default: the settings' judge.")] = None,
    provider: Annotated[str | None, _option("--provider", metavar="NAME", text="openai or anthropic.")] = None,
    base_url: Annotated[str | None, _option("--base-url", metavar="URL", text="Default: the provider's.")] = None,
    api_key_env: Annotated[str | None, _option("--api-key-env", metavar="NAME", text="The key's variable.")] = None,
    max_calls: Annotated[int | None, _option("--max-calls", metavar="N", text="Send at most N requests.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Ask the model again about every trial.")] = False,
) -> None:
    """Score each trial's report from 0 to 3 with a model, and grade hidden tasks against their private twins.

    The jobs are only read. Run it again to retry what is unscored. Exits with 1 if any trial is.
    """
    from orca_pipeline.evaluation.judging import Judging
    from orca_pipeline.evaluation.trials import JUDGED_FOLDER, find_trials
    from orca_pipeline.llm.client import ModelClient, Usage
    from orca_pipeline.publishing.revision import find_revision
    from orca_pipeline.stages.pipeline import BuildRequest

    given = {
        "model": model,
        "provider": provider,
        "base_url": base_url,
        "api_key_env": api_key_env,
        "effort": effort,
        "max_calls": max_calls,
    }
    flags = shared.flags(models={key: value for key, value in given.items() if value is not None})["models"]
    models = _with_flags(BuildRequest.afresh(shared.config, shared.flags()).settings.models, flags)
    if (choice := models.for_stage("judge")) is None:
        raise InputError("the judge needs a model: give --model, or set `judge` under [models] in orca.toml")
    data = shared.data_folder()
    revision, trials = find_revision(dataset, data.root), find_trials(jobs)
    out = (out or data.root / "results").resolve()
    if out.exists() and not out.is_dir():
        raise InputError("not a folder", file=out)
    if inside := next((trial.parent for trial in trials if (out / JUDGED_FOLDER).is_relative_to(trial.parent)), None):
        raise InputError(f"lies in the job {shown(inside)}, which is Harbor's to write; give another folder", file=out)

    usage, again = Usage(models.max_calls), force or models.refresh
    client = ModelClient(choice, data.model_replies, usage, concurrency=models.concurrency, refresh=again)
    outcomes = []
    for outcome in Judging(revision, client, out, force=again).run(trials, models.concurrency):
        outcomes.append(outcome)
        if not outcome.kept:
            result = f"unscored: {outcome.error}" if outcome.rca_depth is None else f"depth {outcome.rca_depth:.2f}"
            typer.echo(f"[{len(outcomes)}/{len(trials)}] {outcome.trial}: {result}", err=True)

    depths = [outcome.rca_depth for outcome in outcomes if outcome.rca_depth is not None]
    summary = {
        "revision": revision.id,
        "model": choice.model,
        "effort": choice.effort,
        "path": shown(out / JUDGED_FOLDER),
        "trials": len(trials),
        "scored": len(depths),
        "kept": sum(outcome.kept for outcome in outcomes),
        "unscored": [{"trial": item.trial, "error": item.error} for item in outcomes if item.rca_depth is None],
        "mean_rca_depth": fmean(depths) if depths else None,
        "llm_calls": usage.calls,
        "llm_cached": usage.cached,
        "llm_input_tokens": usage.input_tokens,
        "llm_output_tokens": usage.output_tokens,
    }
    shared.say(summary, _closing_words(summary))
    if summary["unscored"]:
        raise typer.Exit(1)


def _with_flags(table: "ModelsTable", flags: dict[str, Any]) -> "ModelSettings":
    """Here the flags mean the judge, so they win over its own table as well as over the common keys."""
    from orca_pipeline.llm.config import STAGES, StageChoice
    from orca_pipeline.model_settings import RULES, ModelsTable, merge_models

    values = table.model_dump(exclude=set[str](STAGES), exclude_none=True)
    if isinstance(table.judge, StageChoice):
        values = merge_models(values, table.judge.model_dump(exclude_none=True))
    elif table.judge == RULES:
        values["model"] = RULES
    return ModelsTable.model_validate(merge_models(values, flags)).resolved()


def _closing_words(summary: dict[str, Any]) -> str:
    lines = [f"Scored {summary['scored']:,} of {summary['trials']:,} trials, {summary['kept']:,} of them earlier"]
    if summary["scored"]:
        lines.append(f"  depth     {summary['mean_rca_depth']:.2f} of 3, the mean of the scored trials")
    if summary["unscored"]:
        lines.append(f"  unscored  {len(summary['unscored']):,}, named above; run this again to retry them")
    lines.append(f"  model     {summary['model']}: {summary['llm_calls']:,} calls, {summary['llm_cached']:,} cached")
    return "\n".join([*lines, f"  folder    {summary['path']}"])
