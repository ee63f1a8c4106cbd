"""A refund agent on Pydantic AI. It needs only the URL of its MCP server from evigate."""

import json
import os
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def main() -> None:
    # The exporter reads OTEL_EXPORTER_OTLP_*, which evigate sets for each trial. Logfire is not used.
    tracing = TracerProvider()
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(tracing)
    Agent.instrument_all()

    provider = OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="unused")
    agent = Agent(
        OpenAIChatModel("scripted", provider=provider),
        instructions=os.environ["INSTRUCTIONS"],
        toolsets=[MCPToolset(os.environ["EVIGATE_MCP_SHOP"], init_timeout=120)],
    )
    task = json.load(sys.stdin)
    print(agent.run_sync(task["input"]["request"]).output)


if __name__ == "__main__":
    main()
