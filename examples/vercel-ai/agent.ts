// A refund agent on Vercel's AI SDK. It needs only the URL of its MCP server from evigate.
import { text } from "node:stream/consumers";
import { createMCPClient } from "@ai-sdk/mcp";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, isStepCount, registerTelemetry } from "ai";

function requireEnv(name: string): string {
  const value = process.env[name];
  if (!value) {
    throw new Error(`${name} is not set`);
  }
  return value;
}

// The exporter reads OTEL_EXPORTER_OTLP_*, which evigate sets for each trial.
const spanProcessors = process.env.OTEL_EXPORTER_OTLP_ENDPOINT ? [new BatchSpanProcessor(new OTLPTraceExporter())] : [];
const tracing = new NodeTracerProvider({ spanProcessors });
tracing.register();
registerTelemetry(new OpenTelemetry());

const task: { input: { request: string } } = JSON.parse(await text(process.stdin));
const provider = createOpenAICompatible({ name: "local", baseURL: requireEnv("MODEL_URL") });
const shop = await createMCPClient({ transport: { type: "http", url: requireEnv("EVIGATE_MCP_SHOP") } });
try {
  const result = await generateText({
    model: provider("scripted"),
    instructions: requireEnv("INSTRUCTIONS"),
    prompt: task.input.request,
    tools: await shop.tools(),
    stopWhen: isStepCount(8),
  });
  console.log(result.text);
} finally {
  await shop.close();
  await tracing.shutdown();
}
