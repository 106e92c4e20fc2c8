# shellcheck shell=bash
# The cluster's addresses. IP_FAMILIES is 4 (the default), 6, or both in order of preference, such as "4 6".

read -ra families <<<"${IP_FAMILIES:-4}"

# pick FAMILY IPV4 IPV6
pick() { if [[ $1 == 4 ]]; then echo "$2"; else echo "$3"; fi; }

# machine FAMILY NUMBER: 1 is the control plane, and 11 and 12 are the nodes.
machine() { pick "$1" "10.77.0.$2" "fd77::$2"; }
# The same, as `ip address add` takes it. Duplicate detection would leave it unusable for a second.
interface() { echo "$(machine "$@")$(pick "$1" /24 '/64 nodad')"; }
# pods FAMILY NODE
pods() { pick "$1" "10.244.$2.0/24" "fd44:0:0:$2::/64"; }
all_pods() { pick "$1" 10.244.0.0/16 fd44::/48; }
services() { pick "$1" 10.96.0.0/16 fd96::/112; }

# each FUNCTION ARGUMENT...: its answers for every family, with commas between them.
each() {
    local family
    for family in "${families[@]}"; do "$1" "$family" "${@:2}"; done | paste -sd,
}
