#!/usr/bin/env bash
# Runs `ebb generate` on a tiny Llama. Usage: generate_command.sh EBB
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
here=$(dirname -- "$0")
cp "$here"/models/llama/{config.json,model.safetensors} "$folder"
sed -i 's/"eos_token_id": 2/"eos_token_id": null/' "$folder/config.json"
# Each id is its own token.
python3 - "$folder/tokenizer.json" "$here/models/llama/results.safetensors" >"$folder/expected" <<'END'
import json, struct, sys
model = {"vocab": {str(i): i for i in range(12)}, "unk_token": "0"}
json.dump({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}, open(sys.argv[1], "w"))
file = open(sys.argv[2], "rb").read()
start = 8 + struct.unpack_from("<Q", file)[0]
first = json.loads(file[8:start])["generated"]["data_offsets"][0]
print(3, 0, 7, *struct.unpack_from("<9q", file, start + first))
END
"$1" generate "$folder" --prompt '3 0 7' --tokens 9 --device cpu 2>"$folder/log" | diff "$folder/expected" -
grep -E 'a prompt of 3 tokens .* then 9 tokens at [0-9.]+ tokens/s' "$folder/log"
if "$1" generate "$folder/absent" --prompt 3 2>"$folder/log"; then exit 1; fi
grep 'there is no folder' "$folder/log"
