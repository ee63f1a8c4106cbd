"""Scores pairs of paths with LangChain's agentevals: JSON cases in, JSON verdicts out."""

import json
import sys
from typing import Any

from agentevals.trajectory.match import create_trajectory_match_evaluator  # type: ignore[import-untyped]


def messages(calls: list[dict[str, Any]]) -> list[Any]:
    """One assistant message per call, so that a strict match means the same order."""
    return [
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"function": {"name": call["name"], "arguments": json.dumps(call["args"])}}],
        }
        for call in calls
    ]


def matches(case: dict[str, Any], mode: Any) -> bool:
    evaluate = create_trajectory_match_evaluator(trajectory_match_mode=mode, tool_args_match_mode=case["args"])
    result: Any = evaluate(outputs=messages(case["made"]), reference_outputs=messages(case["expected"]))
    return bool(result["score"])


def main() -> None:
    verdicts = [{"exact": matches(c, "strict"), "anyOrder": matches(c, "superset")} for c in json.load(sys.stdin)]
    json.dump(verdicts, sys.stdout)


if __name__ == "__main__":
    main()
