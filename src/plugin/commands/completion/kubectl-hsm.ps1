Register-ArgumentCompleter -Native -CommandName kubectl-hsm -ScriptBlock {
    param($typed, $command, $cursor)
    $words = @($command.CommandElements | Select-Object -Skip 1 |
        Where-Object { $_.Extent.StartOffset -lt $cursor } | ForEach-Object { $_.ToString() })
    if ($typed -eq '') { $words += ' ' }
    kubectl-hsm __complete @words 2>$null | Where-Object { $_ -notlike ':*' }
}
