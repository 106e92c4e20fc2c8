# shellcheck shell=bash
_kubectl_hsm() {
  mapfile -t COMPREPLY < <(kubectl-hsm __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null | grep -v '^:')
}
complete -o default -F _kubectl_hsm kubectl-hsm
