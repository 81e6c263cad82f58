"""Calls a model on one connection, streamed and not in turn: client.py URL COUNT. KEY is its credential."""

import http.client
import os
import sys
import urllib.parse

key = os.environ["KEY"]
connection = http.client.HTTPSConnection(urllib.parse.urlsplit(sys.argv[1]).netloc)
for i in range(int(sys.argv[2])):
    path = "/v1/stream" if i % 2 else "/v1/messages"
    body = f'{{"api_key": "{key}", "prompt": "ahoy there {"x " * 50_000 * (i == 0)}"}}'
    connection.request("POST", f"{path}?key={key}", body, {"Authorization": f"Bearer {key}", "Accept-Encoding": "gzip"})
    connection.getresponse().read()
