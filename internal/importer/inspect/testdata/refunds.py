"""Writes Inspect AI logs of a small refund task, with a scripted mock model and no network.

python refunds.py fixtures DIR       the logs beside this file
python refunds.py large DIR SAMPLES  one big log, for the benchmark
"""

# Inspect is installed only to remake the logs, so the types are also checked without it.
# mypy: disable-error-code="import-not-found, untyped-decorator, misc"

import gzip
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from inspect_ai import Task, eval, eval_retry, task
from inspect_ai.approval import ApprovalPolicy, auto_approver
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, read_eval_log, write_eval_log
from inspect_ai.log._recorders.chunked.convert import convert_eval_logs_to_chunked
from inspect_ai.model import ChatMessage, GenerateConfig, ModelAPI, ModelOutput, ModelUsage, modelapi
from inspect_ai.scorer import Score, Scorer, Target, accuracy, includes, mean, scorer
from inspect_ai.solver import Generate, Solver, TaskState, generate, solver, use_tools
from inspect_ai.tool import Tool, ToolChoice, ToolError, ToolInfo, tool


@tool
def refund() -> Tool:
    async def execute(order: str) -> str:
        """Refund an order.

        Args:
            order: The order's id.
        """
        if order == "closed":
            raise ToolError("the order is closed")
        return f"refunded {order}. " + "The money goes back to the card that paid. " * 6

    return execute


@tool
def delete_order() -> Tool:
    async def execute(order: str) -> str:
        """Delete an order.

        Args:
            order: The order's id.
        """
        return f"deleted {order}"

    return execute


def script(
    messages: list[ChatMessage], tools: list[ToolInfo], choice: ToolChoice, config: GenerateConfig
) -> ModelOutput:
    """The agent: one call for the order, then a reply. Order "loop" never stops calling."""
    order = messages[0].text.split()[-1]
    if messages[-1].role == "user" or order == "loop":
        name = "delete_order" if order == "forbidden" else "refund"
        output = ModelOutput.for_tool_call("mockllm/model", name, {"order": order})
    else:
        output = ModelOutput.from_content("mockllm/model", messages[-1].text or "I could not do it")
    output.usage = ModelUsage(input_tokens=20, input_tokens_cache_read=80, output_tokens=10, total_tokens=110)
    return output


@modelapi(name="shop")
def shop() -> type[ModelAPI]:
    """The mock model under a name of its own, so that a retry finds the script again."""
    from inspect_ai.model._providers.mockllm import MockLLM

    class Scripted(MockLLM):
        def __init__(self, model_name: str, **_: object) -> None:
            super().__init__(model_name, custom_outputs=script)

    return Scripted


@solver
def flaky_network() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if os.getenv("SHOP_DOWN") and state.sample_id == "outage" and state.epoch == 2:
            raise ConnectionError("the shop is down")
        return state

    return solve


@scorer(metrics={"*": [mean()]})
def manners() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value={"polite": 0.5, "brief": 1})

    return score


@task
def refunds() -> Task:
    orders = ["good", "closed", "forbidden", "loop", "outage"]
    return Task(
        dataset=[
            Sample(id=o, input=f"Refund order {o}", target="refunded", metadata={"hard": o != "good"}) for o in orders
        ],
        solver=[use_tools(refund(), delete_order()), generate(), flaky_network()],
        scorer=[includes(), manners()],
        approval=[ApprovalPolicy(auto_approver("reject"), "delete_order"), ApprovalPolicy(auto_approver(), "*")],
        epochs=2,
        message_limit=6,
    )


def save(log: EvalLog, path: Path) -> None:
    """Write a log without the paths and repository of the machine that made it."""
    log = read_eval_log(log.location)
    log.eval.revision = log.eval.task_file = None
    data = json.loads(log.model_dump_json(exclude_none=True), object_hook=without_tracebacks)
    write_eval_log(EvalLog.model_validate(data), path)


def without_tracebacks(fields: dict[str, object]) -> dict[str, object]:
    return {name: "" if name.startswith("traceback") else value for name, value in fields.items()}


def fixtures(out: Path, logs: str) -> None:
    os.environ["SHOP_DOWN"] = "1"
    [first] = eval(refunds(), model="shop/v1", log_dir=logs, display="none", continue_on_fail=True, log_realtime=False)
    save(first, out / "first.eval")
    del os.environ["SHOP_DOWN"]
    [retry] = eval_retry(first, log_dir=logs, display="none")
    save(retry, out / "retry.eval")
    save(retry, out / "retry.json")
    (out / "retry.json.gz").write_bytes(gzip.compress((out / "retry.json").read_bytes(), mtime=0))
    (out / "retry.json").unlink()
    convert_eval_logs_to_chunked(str(out / "retry.eval"), logs + "/chunked", chunk_size=7)
    shutil.copy(logs + "/chunked/retry.eval", out / "chunked.eval")


def large(out: Path, logs: str, samples: int) -> None:
    """Run 100 samples of 20 messages for real, then repeat them under new ids."""
    dataset = [Sample(id=i, input=f"Customer {i}: refund order loop", target="refunded") for i in range(100)]
    job = Task(
        dataset=dataset,
        solver=[use_tools(refund()), generate()],
        scorer=includes(),
        metrics=[accuracy()],
        message_limit=20,
    )
    [made] = eval(job, model="shop/v1", log_dir=logs, display="none", log_realtime=False)
    log = read_eval_log(made.location)
    real = log.samples or []
    log.samples = [real[i % len(real)].model_copy(update={"id": i}) for i in range(samples)]
    log.eval.dataset.sample_ids, log.eval.dataset.samples, log.results = list(range(samples)), samples, None
    write_eval_log(log, out / "large.eval")


if __name__ == "__main__":
    scratch = tempfile.mkdtemp()
    if sys.argv[1] == "fixtures":
        fixtures(Path(sys.argv[2]), scratch)
    else:
        large(Path(sys.argv[2]), scratch, int(sys.argv[3]))
    shutil.rmtree(scratch)
