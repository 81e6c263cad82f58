# shellcheck shell=sh
# Runs on the remote host, and ends in "xtop serve" there: the host's own xtop, or one that the client sends.
# The client answers each line of ours before it sends more, so nothing here can read too far.

say() { printf '\nxtop-remote %s\n' "$*"; }
speaks() { [ "$("$1" serve --protocol </dev/null 2>/dev/null)" = 1 ]; }

for own in xtop "$HOME/.local/bin/xtop"; do
    if speaks "$own"; then exec "$own" serve; fi
done

say "needs $(uname -sm)"
read -r size sum || exit
copy=./xtop-$sum
part=./part-$(uname -n)-$$
mask=$(umask)
umask 077

# enter changes to a directory that only we can write to, and where programs may run. It is checked after the change,
# and used only as ".", so whoever can rename one of its parents cannot swap it.
# shellcheck disable=SC3067 # every sh on Linux has -O
enter() {
    [ ! -h "$1" ] && cd "$1" 2>/dev/null && [ -O . ] || return
    case $(ls -ld .) in drwx--[-S]---*) ;; *) return 1 ;; esac
    touch "$part" 2>/dev/null && chmod 700 "$part" && [ -x "$part" ] && return
    rm -f "$part"
    return 1
}

cache=${XDG_CACHE_HOME:-$HOME/.cache}/xtop/bin
mkdir -p "$cache" 2>/dev/null
temporary=
if ! enter "$cache"; then
    for parent in "$TMPDIR" /tmp /var/tmp /dev/shm; do
        [ -n "$parent" ] || continue
        temporary=$(mktemp -d "$parent/xtop-XXXXXXXXXX" 2>/dev/null) || continue
        enter "$temporary" && break
        rmdir "$temporary"
        temporary=
    done
    if [ -z "$temporary" ]; then
        say "failed it has no private directory where programs may run"
        exit 1
    fi
fi
tidy() {
    rm -f "$part"
    if [ -n "$temporary" ]; then rm -f "$copy" && rmdir "$temporary"; fi
}
trap tidy EXIT
trap 'exit 1' HUP INT TERM PIPE

if ! speaks "$copy"; then
    say send
    if ! head -c "$size" >"$part" || [ "$(wc -c <"$part")" -ne "$size" ] || ! mv -f "$part" "$copy"; then
        say "failed cannot write to $PWD"
        exit 1
    fi
    if ! speaks "$copy"; then
        say "failed the copy does not run there: $("$copy" serve --protocol </dev/null 2>&1 | head -n 1)"
        rm -f "$copy"
        exit 1
    fi
fi
rm -f "$part"
touch "$copy"
find . -maxdepth 1 -type f \( -name 'xtop-*' -o -name 'part-*' \) -mtime +30 -exec rm -f {} +
umask "$mask"
"$copy" serve
