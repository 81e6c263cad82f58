#!/boot/busybox sh
# shellcheck shell=dash
# Stands in for a compiler in the guest, where a real one would take minutes. serve_compilers in run.sh answers.
set -e
export PATH=/boot
call=$(mktemp -d /exchange/call.XXXXXX)
outside=$(sed 's/.*xtop.exchange=\([^ ]*\).*/\1/' /proc/cmdline)${call#/exchange}

# The output goes through the exchange folder, and so do inputs that a test has made.
output='' previous='' inputs=0
{
    printf '%s\0' "${0##*/}" "$PWD"
    for word; do
        if [ "$previous" = -o ]; then
            output=$word
            word=$outside/output
        elif [ "${word#/tmp/}" != "$word" ] && [ -f "$word" ] && [ -w "$word" ]; then
            inputs=$((inputs + 1))
            mkdir "$call/$inputs"
            cp "$word" "$call/$inputs"
            word=$outside/$inputs/${word##*/}
        elif [ "${word#-L/tmp/}" != "$word" ]; then
            inputs=$((inputs + 1))
            cp -r "${word#-L}" "$call/$inputs"
            word=-L$outside/$inputs
        fi
        printf '%s\0' "$word"
        previous=$word
    done
} >"$call/words"
mv "$call/words" "$call/request"

until [ -e "$call/status" ]; do
    sleep 0.1
done
cat "$call/text"
[ ! -e "$call/output" ] || cp "$call/output" "$output"
exit "$(cat "$call/status")"
