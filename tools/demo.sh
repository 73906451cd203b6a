#!/bin/sh
# What `make run` ends with: demo.sh PROGRAM PROMPT [MODEL]
# Without a model it takes the default one or, where that cannot be had, the bundled one.
set -eu

program=$1 prompt=$2 model=${3-}
default=Qwen/Qwen3.5-0.8B
bundled=$(dirname "$0")/../models/sluice-mini.gguf
interrupted=130

if [ -z "$model" ]; then
    model=$default
    # `inspect` downloads the model and checks it, and says why if it cannot.
    "$program" inspect "$default" >/dev/null || {
        [ $? -ne "$interrupted" ] || exit "$interrupted"
        echo "$default could not be downloaded or opened. Running the small bundled model instead;" \
            'it only answers dictionary questions such as "What is a river?"' >&2
        model=$bundled
    }
fi
printf '> %s\n' "$prompt" >&2
exec "$program" run --model "$model" --prompt "$prompt"
