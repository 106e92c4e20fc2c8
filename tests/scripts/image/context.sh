#!/usr/bin/env bash
# Has buildah copy the image's build context, and checks that it holds every file that Git tracks, and none
# that Git ignores.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
cd "$repo"
export LC_ALL=C

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
printf 'FROM scratch\nCOPY . /\n' >"$work/Dockerfile"
# The vfs driver mounts nothing, so this needs no root.
buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs build --quiet --isolation chroot \
    --file "$work/Dockerfile" --output "type=tar,dest=$work/context.tar" . >/dev/null
tar --list --quoting-style=literal --file "$work/context.tar" | sed '\,/$,d' | sort >"$work/context"

files() { git -c core.quotePath=false ls-files "$@" | sort; }
missing=$(comm -23 <(files) <(files --deleted) | comm -23 - "$work/context")
[[ -z $missing ]] || die ".dockerignore keeps these out of the image's build; narrow its patterns:"$'\n'"$missing"
stray=$(comm -12 <(files --others --ignored --exclude-per-directory=.gitignore) "$work/context" | sed -n 1,20p)
[[ -z $stray ]] || die "Git ignores these, but the image's build gets them; add them to .dockerignore:"$'\n'"$stray"
say "The build context holds all $(files | wc -l) tracked files."
