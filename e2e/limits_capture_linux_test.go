package e2e

// writeSendScript writes the script send, with which an agent exports the file spans.
const writeSendScript = `cat >send <<-END
		url=\${OTEL_EXPORTER_OTLP_ENDPOINT#http://127.0.0.1:}; exec 3<>/dev/tcp/127.0.0.1/\${url%/*}
		printf 'POST /%s/v1/traces HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: %s\r\n\r\n' \${url#*/} $(wc -c <spans) >&3
		cat $PWD/spans >&3; cat <&3
	END
`

const callFunctions = `run_calls() {
			seq "$1" | sed 's|.*|{"id":&,"jsonrpc":"2.0","method":"tools/call","params":{"name":"f"}}|' >calls
			write_agent "evigate mcp shop <$PWD/calls >/dev/null"; run_suite "$server" 'tools: {f: {read_only: true}}' 'rules: [{forbidden: g}]'
		}; `

const spanFunctions = `run_spans() {
			seq -f %016.0f "$1" | sed 's|.*|{"traceId":"0000000000000000000000000000000a","spanId":"&","attributes":[{"key":"llm.model_name","value":{"stringValue":"m"}}]}|' |
				paste -sd, | sed 's|.*|{"resourceSpans":[{"resource":{"attributes":[{"key":"evigate.tool_calls","value":{"stringValue":"recorded"}}]},"scopeSpans":[{"spans":[&]}]}]}|' >spans
			` + writeSendScript + `write_agent "bash $PWD/send"; run_suite 'rules: [{forbidden: g}]'
		}; `

// captureLimitCases exceed the limits on the recording of tool calls.
var captureLimitCases = []limitCase{
	{"Calls through the MCP proxy", "10,000", callFunctions + "run_calls 10001", 3, "more than 10000 calls"},
	{"Captured spans", "100,000", spanFunctions + "run_spans 100000", 0, `"model":"m"`},
	{"Captured spans", "100,000", spanFunctions + "run_spans 100001", 3, "more than 100000 spans"},
	{"MCP message", "16 MiB", `write_agent '{ echo "{}"; head -c 17000000 /dev/zero; } | evigate mcp shop'; run_suite "$server" 'rules: [{forbidden: g}]'`, 3, ""},
}
