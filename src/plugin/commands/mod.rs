//! The commands, one group a file.

mod actors;
mod admin;
mod auth;
mod backup;
mod changes;
mod completion;
mod console;
mod copy;
mod devices;
mod doctor;
mod edit;
mod history;
mod import;
mod read;
mod resource;
mod run;
mod seal;
mod sealing_key;
mod tokens;
mod write;

use serde_json::json;

pub use self::completion::complete;
use super::{
    client::Client,
    error::{Error, Result},
    options::Options,
    output::Format,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store keys in a secret, beside those that it has
    Create(write::Write),
    /// Change keys of a secret that exists
    Update(write::Write),
    /// Describe a secret, or print its values
    Get(read::Get),
    /// List the secrets that you may see
    #[command(alias = "ls")]
    List(read::List),
    /// Delete a secret, or one of its keys
    Delete(write::Delete),
    /// Give a key another name
    RenameKey(write::RenameKey),
    /// Change a secret's values in your editor
    Edit(edit::Edit),
    /// Copy a secret to another path
    Cp(copy::Copy),
    /// Move a secret to another path, and name the HSMSecrets that use the old one
    Mv(copy::Copy),
    /// Run a program with a secret's keys as environment variables
    Run(run::Run),
    /// List a secret's versions, or the latest changes to all; never values
    History(history::History),
    /// Compare two versions of a secret
    Diff(history::Diff),
    /// Write an earlier version's values as a new version; this also undoes a delete
    Rollback(history::Rollback),
    /// Remove a secret's earlier versions from every token, for good
    Destroy(history::Destroy),
    /// Store the secrets of a .env, JSON or YAML file, of another store's export, or of live Secrets
    Import(import::Import),
    /// Encrypt values into an HSMSecret that can go into Git
    Seal(seal::Seal),
    /// Open a manifest's sealed values with a recovery key; needs no cluster
    Unseal(seal::Unseal),
    /// Manage the keys that open sealed values
    #[command(subcommand)]
    SealingKey(sealing_key::SealingKey),
    /// Show the tokens, or act on one
    Devices(devices::Devices),
    /// Save every secret in one age-encrypted file
    Backup(backup::Backup),
    /// Put the secrets of a backup back
    Restore(backup::Restore),
    /// Change the PIN of every token
    RotatePin(admin::RotatePin),
    /// Act on the copying between tokens
    #[command(subcommand)]
    Mirror(admin::Mirror),
    /// Forget deleted secrets and their history for good, to free room; every token must be present
    Purge,
    /// Show whether the operator and its tokens answer
    Health,
    /// Find the first broken link between the token and a Secret
    Doctor(doctor::Doctor),
    /// Show the live supervision tree
    Actors(actors::Actors),
    /// Forward a local port to the web console
    Console,
    /// Show or choose whom the plugin acts as
    #[command(subcommand)]
    Auth(auth::Auth),
    /// Print the plugin's version
    Version,
    /// Print a shell's completion script
    Completion { shell: completion::Shell },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result {
        if options.output == Format::Env && !matches!(self, Self::Get(_)) {
            return Err(Error::stopped("-o env is for `get`; choose text, json or yaml"));
        }
        match self {
            Self::Create(command) => command.run(options, false).await,
            Self::Update(command) => command.run(options, true).await,
            Self::Get(command) => command.run(&Client::connect(options).await?).await,
            Self::List(command) => command.run(&Client::connect(options).await?).await,
            Self::Delete(command) => command.run(&Client::connect(options).await?).await,
            Self::RenameKey(command) => command.run(&Client::connect(options).await?).await,
            Self::Edit(command) => command.run(&Client::connect(options).await?).await,
            Self::Cp(command) => command.copy(&Client::connect(options).await?).await,
            Self::Mv(command) => command.rename(&Client::connect(options).await?).await,
            Self::Run(command) => command.run(&Client::connect(options).await?).await,
            Self::History(command) => command.run(&Client::connect(options).await?).await,
            Self::Diff(command) => command.run(&Client::connect(options).await?).await,
            Self::Rollback(command) => command.run(&Client::connect(options).await?).await,
            Self::Destroy(command) => command.run(&Client::connect(options).await?).await,
            Self::Import(command) => command.run(options).await,
            Self::Seal(command) => command.run(options).await,
            Self::Unseal(command) => command.run(options),
            Self::SealingKey(command) => command.run(&Client::connect(options).await?).await,
            Self::Devices(command) => command.run(&Client::connect(options).await?).await,
            Self::Backup(command) => command.run(options).await,
            Self::Restore(command) => command.run(options).await,
            Self::RotatePin(command) => command.run(&Client::connect(options).await?).await,
            Self::Mirror(command) => command.run(&Client::connect(options).await?).await,
            Self::Purge => admin::purge(&Client::connect(options).await?).await,
            Self::Health => devices::health(&Client::connect(options).await?).await,
            Self::Doctor(command) => command.run(options).await,
            Self::Actors(command) => command.run(&Client::connect(options).await?).await,
            Self::Console => console::run(&Client::connect(options).await?).await,
            Self::Auth(command) => command.run(options).await,
            Self::Version => {
                let version = env!("CARGO_PKG_VERSION");
                options.output.print(&json!({"version": version}), || format!("kubectl-hsm {version}"))
            }
            Self::Completion { shell } => shell.print_script(),
        }
    }
}
