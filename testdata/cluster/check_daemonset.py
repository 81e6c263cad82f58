"""Checks the DaemonSet on standard input against Kubernetes' swagger.json, and prints its command as JSON."""

import json
import sys

import jsonschema
import yaml

with open(sys.argv[1]) as file:
    definitions = json.load(file)["definitions"]
for definition in definitions.values():
    if "properties" in definition:  # as kubectl's --validate=strict does
        definition["additionalProperties"] = False
    if definition.get("format") == "int-or-string":
        definition["type"] = ["integer", "string"]

manifest = yaml.safe_load(sys.stdin)
schema = {"definitions": definitions, "$ref": "#/definitions/io.k8s.api.apps.v1.DaemonSet"}
problems = [f"{list(e.absolute_path)}: {e.message}" for e in jsonschema.Draft4Validator(schema).iter_errors(manifest)]
if problems:
    sys.exit("\n".join(problems))
print(json.dumps(manifest["spec"]["template"]["spec"]["containers"][0]["command"]))
