//! Questions to the user. Without a terminal, the answers are lines of standard input.

use std::io::{IsTerminal, Write, stderr, stdin};

use hsm_proto::Value;
use zeroize::Zeroizing;

use super::error::{Error, Result};

/// Empty at the end of input.
pub fn line(question: &str) -> Result<Zeroizing<String>> {
    write!(stderr(), "{question}")?;
    let mut answer = Zeroizing::new(String::with_capacity(1024));
    stdin().read_line(&mut answer)?;
    if !stdin().is_terminal() {
        writeln!(stderr())?;
    }
    let length = answer.trim_end_matches(['\r', '\n']).len();
    answer.truncate(length);
    Ok(answer)
}

pub fn hidden(question: &str) -> Result<Value> {
    if stdin().is_terminal() {
        Ok(Value::new(rpassword::prompt_password(question)?))
    } else {
        Ok(Value::new(line(question)?.as_str()))
    }
}

/// For what cannot be undone: the user types its name.
pub fn confirm_by_name(consequence: &str, name: &str) -> Result {
    let answer = line(&format!("{consequence}\nType {name} to confirm: "))?;
    agreed(answer.trim() == name)
}

pub fn confirm(question: &str) -> Result {
    agreed(matches!(line(&format!("{question} [y/N] "))?.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn agreed(yes: bool) -> Result {
    if yes {
        Ok(())
    } else {
        Err(Error::stopped("not confirmed, so nothing was changed; --force skips the question"))
    }
}
