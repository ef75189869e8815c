"""An MCP server that a client brings along. Its one tool answers with the variable QUEUE and its own argument."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tickets", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "next", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"{os.environ['QUEUE']}-{sys.argv[1]}"}]},
    }
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
