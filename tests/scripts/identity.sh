#!/usr/bin/env bash
# Issues NAME.crt, NAME.key and NAME.kubeconfig in the directory of a control plane.
#
#   identity.sh DIR NAME SUBJECT [ALT_NAMES]      identity.sh "$dir" alice /O=developers/CN=alice
set -euo pipefail
dir=$1 name=$2 subject=$3 alt_names=${4:-}

output=$(openssl req -x509 -CA "$dir/ca.crt" -CAkey "$dir/ca.key" -days 365 -nodes -subj "$subject" \
    -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout "$dir/$name.key" -out "$dir/$name.crt" \
    -addext basicConstraints=critical,CA:FALSE ${alt_names:+-addext "subjectAltName=$alt_names"} 2>&1) ||
    { echo "$output" >&2; exit 1; }

cat >"$dir/$name.kubeconfig" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "$(<"$dir/server")", certificate-authority: "$dir/ca.crt"}}]
users: [{name: "$name", user: {client-certificate: "$dir/$name.crt", client-key: "$dir/$name.key"}}]
contexts: [{name: test, context: {cluster: test, user: "$name"}}]
current-context: test
YAML
