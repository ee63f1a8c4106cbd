"""A refund agent on Pydantic AI, as it runs in production. It has no dependency on evigate."""

import os
import sqlite3
import sys
from contextlib import closing

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GRPCExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HTTPExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def get_order(order: str) -> dict[str, str | int]:
    """Look an order up."""
    return {"order": order, "total": 40}


def refund(order: str, amount: int) -> str:
    """Pay an amount back."""
    with closing(sqlite3.connect(os.environ["SHOP_DB"])) as shop, shop:
        shop.execute("create table if not exists refunds (order_id text, amount integer)")
        shop.execute("insert into refunds values (?, ?)", (order, amount))
    return "refunded"


def main() -> None:
    use_grpc = os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc"
    tracing = TracerProvider()
    tracing.add_span_processor(BatchSpanProcessor(GRPCExporter() if use_grpc else HTTPExporter()))
    trace.set_tracer_provider(tracing)
    Agent.instrument_all()

    provider = OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="unused")
    agent = Agent(OpenAIChatModel("scripted", provider=provider), tools=[get_order, refund])
    print(agent.run_sync(f"Please refund order {sys.argv[1]}.").output)


if __name__ == "__main__":
    main()
