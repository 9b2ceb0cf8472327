"""`trajectories`: what the agents of finished Harbor jobs did."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orca_pipeline.cli.shared import Shared, shown
from orca_pipeline.errors import InputError

if TYPE_CHECKING:
    from orca_pipeline.evaluation.trajectories.summary import TrajectorySummary
    from orca_pipeline.llm.config import ModelSettings
    from orca_pipeline.model_settings import ModelsTable

_STAGE = "telemetry_calls"
_MOST_NAMED = 10


def _option(*names: str, metavar: str, text: str) -> object:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def trajectories(
    shared: Shared,
    jobs: Annotated[Path, _option("-jd", "--jobs-dir", metavar="JOBS", text="A Harbor job, or a folder of jobs.")],
    out: Annotated[
        Path | None, _option("-od", "--output-dir", metavar="OUT", text="Default: results, in the data folder.")
    ] = None,
    dataset: Annotated[
        str | None, _option("--dataset", metavar="REVISION", text="The tasks that ran. Default: Harbor's cache.")
    ] = None,
    effort: Annotated[
        str | None, _option("-e", "--effort", metavar="LEVEL", text="Use only the judge's verdicts at this effort.")
    ] = None,
    models: Annotated[
        list[str] | None, _option("--models", metavar="A,B", text="Draw only the models whose names hold one of these.")
    ] = None,
    min_prob: Annotated[float, _option("--min-prob", metavar="P", text="Leave out rarer arrows. Default: 0.1.")] = 0.1,
    fig_name: Annotated[
        str, _option("--fig-name", metavar="NAME", text="The Markov figure's. Default: markov_chain.")
    ] = "markov_chain",
    from_trajectory: Annotated[bool, typer.Option("--from-trajectory", help="Ignore the recordings.")] = False,
    model: Annotated[
        str | None,
        _option("--model", metavar="NAME", text="Classes unclear calls, or `rules`. Default: the settings'."),
    ] = None,
    provider: Annotated[str | None, _option("--provider", metavar="NAME", text="openai or anthropic.")] = None,
    base_url: Annotated[str | None, _option("--base-url", metavar="URL", text="Default: the provider's.")] = None,
    api_key_env: Annotated[str | None, _option("--api-key-env", metavar="NAME", text="The key's variable.")] = None,
    max_calls: Annotated[int | None, _option("--max-calls", metavar="N", text="Send at most N requests.")] = None,
) -> None:
    """Tabulate and draw what agents did: their commands, what each printed, and how many queries failed.

    The jobs are only read. Exits with 1 if no trajectory could be read, or if the model left a call unanswered.
    """
    from orca_pipeline.evaluation.trajectories.run import analyze_trajectories
    from orca_pipeline.llm.client import ModelClient, Usage
    from orca_pipeline.publishing.revision import find_revision

    given = {"model": model, "provider": provider, "base_url": base_url, "api_key_env": api_key_env}
    values = {key: value for key, value in (given | {"max_calls": max_calls}).items() if value is not None}
    settings = _with_flags(shared.settings().models, shared.flags(models=values)["models"])
    data, usage, client = shared.data_folder(), Usage(settings.max_calls), None
    if choice := settings.for_stage(_STAGE):
        client = ModelClient(
            choice, data.model_replies, usage, concurrency=settings.concurrency, refresh=settings.refresh
        )
    tasks = None
    if dataset is not None:
        tasks = Path(dataset) if Path(dataset).is_dir() else find_revision(dataset, data.root).path
    out = (out or data.root / "results").resolve()
    try:
        summary = analyze_trajectories(
            jobs,
            tasks,
            out,
            models=models or (),
            min_probability=min_prob,
            figure_name=fig_name,
            use_recordings=not from_trajectory,
            judged=out,
            judge_effort=effort,
            client=client,
            concurrency=settings.concurrency,
        )
    except OSError as error:
        raise InputError(error.strerror or str(error), file=error.filename or out) from error
    for kind, problems in (
        ("Skipped", summary.skipped),
        ("Recording not used for", summary.damaged_recordings),
        ("The model failed on", summary.model_failures),
    ):
        for problem in problems[:_MOST_NAMED]:
            typer.echo(_printable(f"{kind} {problem.trial}: {problem.reason}"), err=True)
        if len(problems) > _MOST_NAMED:
            typer.echo(f"{kind} {len(problems) - _MOST_NAMED:,} more, named in {summary.files[0]}", err=True)
    spent = {"path": shown(out), "llm_calls": usage.calls, "llm_cached": usage.cached}
    shared.say(summary.model_dump(mode="json") | spent, _closing_words(summary, spent))
    if not summary.trials_read or summary.model_failures:
        raise typer.Exit(1)


def _with_flags(table: "ModelsTable", flags: dict[str, Any]) -> "ModelSettings":
    """The flags win over this stage's own table as well as over the common keys."""
    from orca_pipeline.llm.config import STAGES, StageChoice
    from orca_pipeline.model_settings import RULES, ModelsTable, merge_models

    if not flags:
        return table.resolved()
    values = table.model_dump(exclude=set[str](STAGES), exclude_none=True)
    if isinstance(table.telemetry_calls, StageChoice):
        values = merge_models(values, table.telemetry_calls.model_dump(exclude_none=True))
    elif table.telemetry_calls == RULES:
        values["model"] = RULES
    return ModelsTable.model_validate(merge_models(values, flags)).resolved()


def _closing_words(summary: "TrajectorySummary", spent: dict[str, Any]) -> str:
    total = summary.trials_read + summary.trials_skipped
    lines = [f"Read {summary.trials_read:,} of {total:,} trials, with {summary.tool_calls:,} tool calls"]
    if summary.match_rate is not None:
        matched = f"{summary.commands_matched:,} of {summary.commands_typed:,} typed commands"
        lines.append(f"  recovered  {matched} ({summary.match_rate:.1%})")
    lines.append(f"  telemetry  {', '.join(f'{count:,} {name}' for name, count in summary.outcomes.items())}")
    if summary.model:
        calls = f"{spent['llm_calls']:,} calls, {spent['llm_cached']:,} cached"
        lines.append(f"  model      {summary.model} classed {summary.model_labelled:,}: {calls}")
    elif summary.outcomes["unclear"]:
        lines.append("  model      none; give --model to class the unclear calls")
    for agent in summary.agents:
        shares = ", ".join(f"{share:.0%} {state}" for state, share in agent.state_shares.items())
        lines.append(f"  {_printable(agent.name)[:120]}: {shares}")
    return "\n".join([*lines, f"  folder     {spent['path']}"])


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
