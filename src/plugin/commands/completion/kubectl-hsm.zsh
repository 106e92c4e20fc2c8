#compdef kubectl-hsm
_kubectl-hsm() {
  local -a found
  found=(${(f)"$(kubectl-hsm __complete "${(@)words[2,CURRENT]}" 2>/dev/null | grep -v '^:')"})
  if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _kubectl-hsm ]]; then _kubectl-hsm; else compdef _kubectl-hsm kubectl-hsm; fi
