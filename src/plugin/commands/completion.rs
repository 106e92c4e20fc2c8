//! Shell completion. The scripts only pass the words to `__complete`, which speaks kubectl's plugin protocol,
//! so secret names complete too.

use std::time::Duration;

use clap::{CommandFactory, FromArgMatches};

use crate::plugin::{Cli, client::Client, error::Result, options::Options, output};
use hsm_rest::{ListQuery, SecretList};

/// How long to wait for the names of secrets. After that, typing the name is faster.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
    Powershell,
}

impl Shell {
    pub fn print_script(self) -> Result {
        output::write(match self {
            Self::Bash => include_bytes!("completion/kubectl-hsm.bash"),
            Self::Zsh => include_bytes!("completion/kubectl-hsm.zsh"),
            Self::Fish => include_bytes!("completion/kubectl-hsm.fish"),
            Self::Powershell => include_bytes!("completion/kubectl-hsm.ps1"),
        })
    }
}

/// `words` follow the program's name, and the last is the one being typed.
pub async fn complete(words: &[String]) -> Result {
    let (typed, before) = words.split_last().map_or(("", words), |(typed, before)| (typed, before));
    // PowerShell cannot pass an empty argument.
    let typed = typed.trim();
    let mut found = candidates(before, typed).await;
    found.retain(|candidate| candidate.starts_with(typed));
    // The last line tells the shell whether to offer file names instead: 0 for yes, 4 for no.
    found.push(if found.is_empty() { ":0\n" } else { ":4\n" }.to_owned());
    output::write(found.join("\n").as_bytes())
}

async fn candidates(before: &[String], typed: &str) -> Vec<String> {
    let mut root = Cli::command().ignore_errors(true).no_binary_name(true);
    let Ok(matches) = root.clone().try_get_matches_from(before) else { return Vec::new() };
    root.build();
    let mut command = &root;
    let mut given = &matches;
    while let Some((found, below)) =
        given.subcommand().and_then(|(name, below)| Some((command.find_subcommand(name)?, below)))
    {
        (command, given) = (found, below);
    }
    let values = |argument: &clap::Arg| {
        argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()
    };
    let spellings = |argument: &clap::Arg| {
        [
            argument.get_long().map(|long| format!("--{long}")),
            argument.get_short().map(|short| format!("-{short}")),
        ]
    };
    let mut with_value = command.get_arguments().filter(|argument| argument.get_action().takes_values());
    if let Some(flag) =
        with_value.find(|flag| spellings(flag).iter().flatten().any(|name| Some(name) == before.last()))
    {
        return values(flag);
    }
    if typed.starts_with('-') {
        return command
            .get_arguments()
            .filter_map(|flag| flag.get_long().map(|long| format!("--{long}")))
            .collect();
    }
    match command.get_positionals().find(|argument| !given.contains_id(argument.get_id().as_str())) {
        Some(argument) if argument.get_id() == "name" => {
            let Ok(options) = Options::from_arg_matches(&matches) else { return Vec::new() };
            tokio::time::timeout(PATIENCE, secret_names(&options, typed))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default()
        }
        Some(argument) => values(argument),
        None => command
            .get_subcommands()
            .filter(|below| !below.is_hide_set())
            .map(|below| below.get_name().into())
            .collect(),
    }
}

async fn secret_names(options: &Options, typed: &str) -> Result<Vec<String>> {
    let client = Client::connect(options).await?;
    let prefix = options.prefix();
    let query =
        ListQuery { prefix: Some(format!("{prefix}{typed}")), page_size: Some(500), ..ListQuery::default() };
    let list: SecretList = client.query(&["hsm", "secrets"], &query).await?;
    Ok(list.secrets.iter().filter_map(|path| path.strip_prefix(&prefix)).map(str::to_owned).collect())
}
