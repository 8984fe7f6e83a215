#!/bin/sh
# Makes the member's folder on the first start, installs its settings, and joins once there is a welcome file.
# Usage: enrol.sh node|aggregator [FLAGS OF init]...
set -eu
member=$1
shift
given=$(dirname "$0")

[ -e "$FINER_DIR/$member.toml" ] || finer "$member" init "$@"
cp "$given/settings.toml" "$FINER_DIR/.settings.new"
# The key that `init` or `make-key` put beside the folder stays in use, unless the release names another.
if [ -e "$FINER_DIR.key" ] && ! grep -q '^key_file = ' "$given/settings.toml"; then
  printf 'key_file = "%s"\n' "$FINER_DIR.key" >>"$FINER_DIR/.settings.new"
fi
chmod 600 "$FINER_DIR/.settings.new"
mv "$FINER_DIR/.settings.new" "$FINER_DIR/$member.toml"

# A welcome file is used once: the member soon holds a newer charter, and would refuse this one.
if [ -s "$given/welcome.txt" ] && ! cmp -s "$given/welcome.txt" "$HOME/welcome.used"; then
  if finer "$member" join --fingerprint "$STEWARD_FINGERPRINT" "$given/welcome.txt"; then
    cat "$given/welcome.txt" >"$HOME/welcome.used"
  else
    echo "The welcome file was refused. A member that has joined before goes on with the charter that it holds."
  fi
fi

if [ ! -e "$FINER_DIR/identity/charter.txt" ]; then
  echo "Send this request to the steward, then upgrade the release with its welcome file."
  cat "$FINER_DIR/identity/request.txt"
  trap 'exit 1' TERM
  while sleep 1; do :; done
fi
