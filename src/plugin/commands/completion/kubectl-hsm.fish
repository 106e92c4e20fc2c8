function __kubectl_hsm
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    kubectl-hsm __complete $words[2..] "$typed" 2>/dev/null | string match -v ':*'
    or __fish_complete_path "$typed"
end
complete -c kubectl-hsm -f -a '(__kubectl_hsm)'
