"""How a stage becomes an asset: run or reuse its steps, then report their versions, counts and checks."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import dagster as dg
from pydantic import Field

from orca_pipeline.errors import InputError, RunError
from orca_pipeline.identity import digest
from orca_pipeline.llm.client import ModelError, Usage
from orca_pipeline.resources.pipeline import PipelineResource
from orca_pipeline.resources.pools import MODEL_PROVIDER, pool_slot
from orca_pipeline.stages.cache import Result, Stage, Step
from orca_pipeline.stages.handover import without_workers_folder
from orca_pipeline.stages.models import MODEL_INPUT, ModelSession
from orca_pipeline.stages.pipeline import Pipeline, Progress

RECORDING = dg.DynamicPartitionsDefinition(name="recording")
FLAG = dg.DynamicPartitionsDefinition(name="flag")

FAILURE_KINDS: dict[str, type[Exception]] = {"input": InputError, "model": ModelError, "run": RunError}
"""By which a build knows what failed on another machine."""

Metadata = dict[str, Any]
Results = Mapping[str, Result]
"""By what each is of: a recording's name, or `recording/incident`."""


class Verdict(NamedTuple):
    passed: bool
    description: str


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    blocking: bool = False
    """A blocking check stops the run; any other only warns."""


@dataclass(frozen=True)
class Report:
    metadata: Metadata
    verdicts: Mapping[Check, Verdict] = field(default_factory=dict)


@dataclass(frozen=True)
class StageAsset:
    stage: Stage
    description: str
    partitions: dg.DynamicPartitionsDefinition | None
    deps: tuple["StageAsset", ...]
    steps: Callable[[Pipeline, str], Mapping[str, Step]]
    """The steps of one partition. An unpartitioned asset is given '' for it."""
    report: Callable[[Pipeline, Results], Report]
    checks: tuple[Check, ...] = ()

    @property
    def key(self) -> dg.AssetKey:
        return dg.AssetKey(self.stage.name)

    def spec(self, group: str) -> dg.AssetSpec:
        def dep(parent: StageAsset) -> dg.AssetDep:
            crosses = parent.partitions is not None and parent.partitions is not self.partitions
            return dg.AssetDep(parent.key, partition_mapping=dg.AllPartitionMapping() if crosses else None)

        return dg.AssetSpec(
            self.key,
            description=self.description,
            deps=map(dep, self.deps),
            partitions_def=self.partitions,
            code_version=self.stage.code_version,
            group_name=group,
            skippable=True,
        )

    def check_specs(self) -> list[dg.AssetCheckSpec]:
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # Checks by partition.
            return [
                dg.AssetCheckSpec(
                    check.name,
                    asset=self.key,
                    description=check.description,
                    blocking=check.blocking,
                    partitions_def=self.partitions,
                )
                for check in self.checks
            ]


class RecomputeConfig(dg.Config):
    recompute: bool = Field(default=False, description="Do the work again, even where the cache holds its result.")


def stamp(results: Results) -> str:
    """Changes with any input, setting or code of a partition, so a build can tell whether the UI shows the latest."""
    return digest({label: result.entry.name for label, result in results.items()}, _content(results))[:16]


def _content(results: Results) -> str:
    return digest({label: result.digest for label, result in results.items()})[:16]


def outputs(
    context: dg.AssetExecutionContext, asset: StageAsset, results: Results, report: Report
) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
    """The materialization and check results of one asset, as far as the run selected them."""
    checks = [
        dg.AssetCheckResult(
            asset_key=asset.key,
            check_name=check.name,
            passed=report.verdicts[check].passed,
            description=report.verdicts[check].description,
            severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        )
        for check in asset.checks
        if dg.AssetCheckKey(asset.key, check.name) in context.selected_asset_check_keys
    ]
    if asset.key not in context.selected_asset_keys:
        yield from checks
        return
    seconds = [result.seconds for result in results.values() if result.seconds is not None]
    provenance: Metadata = {
        "results computed": len(seconds),
        "results reused": len(results) - len(seconds),
        "seconds": round(float(sum(seconds)), 3),
        "inputs": dg.MetadataValue.json(
            {label: result.receipt.inputs | {"stored in": str(result.folder)} for label, result in results.items()}
        ),
        "stamp": stamp(results),
    }
    yield dg.MaterializeResult(
        asset_key=asset.key,
        metadata=report.metadata | provenance,
        data_version=dg.DataVersion(_content(results)),
        check_results=checks,
    )


def _model_use(results: Results, before: Usage, after: Usage) -> Metadata:
    """Nothing where rules did the job."""
    names = sorted({name for result in results.values() if (name := result.receipt.inputs.get(MODEL_INPUT))})
    use: Metadata = {
        "model": ", ".join(names),
        "model calls": after.calls - before.calls,
        "model replies cached": after.cached - before.cached,
        "input tokens": after.input_tokens - before.input_tokens,
        "output tokens": after.output_tokens - before.output_tokens,
    }
    return use if names else {}


def as_failure(error: InputError | RunError, model_calls: int = 0) -> dg.Failure:
    """The UI heads a failed step with this text, and a retry could not help."""
    kind = next(name for name, kind in FAILURE_KINDS.items() if isinstance(error, kind))
    metadata: Metadata = {"kind": kind, "model calls": model_calls} if model_calls else {"kind": kind}
    return dg.Failure(without_workers_folder(str(error)), metadata, allow_retries=False)


@contextmanager
def _asking_a_model(context: dg.AssetExecutionContext, pipeline: Pipeline) -> Iterator[None]:
    with (
        pool_slot(context, MODEL_PROVIDER, pipeline.data, pipeline.progress),
        pipeline.mirror.syncing(pipeline.data.model_replies) if pipeline.mirror else nullcontext(),
    ):
        yield


def define(name: str, group: str, assets: Sequence[StageAsset]) -> dg.AssetsDefinition:
    """One step of a run for some assets, given upstream first. Any subset of them can be materialized."""

    @dg.multi_asset(
        name=name,
        specs=[asset.spec(group) for asset in assets],
        check_specs=[spec for asset in assets for spec in asset.check_specs()],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(1),
    )
    def materialize(
        context: dg.AssetExecutionContext,
        config: RecomputeConfig,
        pipeline: PipelineResource,
        progress: dg.ResourceParam[Progress],
        models: dg.ResourceParam[ModelSession],
    ) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        checked = {key.asset_key for key in context.selected_asset_check_keys}
        try:
            opened = replace(pipeline.open(progress), models=models)
            for asset in assets:
                selected = asset.key in context.selected_asset_keys
                if not selected and asset.key not in checked:
                    continue
                partition = context.partition_key if asset.partitions else ""
                steps, results = asset.steps(opened, partition), {}
                used_before = replace(models.usage)
                may_ask = selected and any(MODEL_INPUT in step.inputs for step in steps.values())
                with _asking_a_model(context, opened) if may_ask else nullcontext():
                    for number, (label, step) in enumerate(steps.items(), start=1):
                        count = f": {number} of {len(steps)}" if len(steps) > 1 else ""
                        progress.working(title(asset.stage.name, partition) + count)
                        again = config.recompute or (opened.settings.models.refresh and MODEL_INPUT in step.inputs)
                        results[label] = step.run(recompute=again) if selected else step.require()
                report = asset.report(opened, results)
                report = replace(report, metadata=report.metadata | _model_use(results, used_before, models.usage))
                yield from outputs(context, asset, results, report)
        except (InputError, RunError) as error:
            raise as_failure(error, models.usage.calls) from error

    return materialize


def title(stage: str, partition: str | None) -> str:
    return f"{stage}[{partition}]" if partition else stage
