//! The template engine, with its budget and its errors.

use std::io;
use std::sync::LazyLock;

use hsm_proto::{MAX_SECRET_BYTES, Value};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Value as Variable, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use zeroize::Zeroizing;

use super::{Data, Purpose, Strings, TemplateError, bytes, helpers, hints, nesting};

/// One unit buys an instruction or 64 bytes. This lets a largest value through a few filters.
const FUEL: u64 = 400_000;
/// All templates of one resource share this, so many small ones cannot add up to a stall.
const TOTAL_FUEL: u64 = 2 * FUEL;
/// The variable that holds every key, for those whose names are no identifiers.
const ALL_KEYS: &str = "keys";

/// An error of ours, whose text is known to hold no value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Safe(pub &'static str);

impl From<Safe> for minijinja::Error {
    fn from(safe: Safe) -> Self {
        Self::from(ErrorKind::InvalidOperation).with_source(safe)
    }
}

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.remove_global("debug");
    environment.remove_global("namespace");
    if let Ok(syntax) = SyntaxConfig::builder().keep_trailing_newline(true).build() {
        environment.set_syntax(syntax);
    }
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => {
            Err(Safe("a list or a map cannot be printed; pick an item, or use tojson").into())
        }
        _ => match helpers::spelling(state, value)? {
            Some(spelling) => minijinja::escape_formatter(out, state, &spelling.into()),
            None => minijinja::escape_formatter(out, state, value),
        },
    });
    helpers::register(&mut environment);
    environment
});

pub(super) fn render(templates: &Strings, data: &Data, purpose: Purpose) -> Result<Data, TemplateError> {
    let keys: Vec<_> = data
        .iter()
        .map(|(key, value)| (key.as_str(), Variable::from(bytes::to_text(value.expose()))))
        .collect();
    let all = (purpose == Purpose::Values).then(|| (ALL_KEYS, Variable::from_pairs(keys.clone())));
    let variables = &Variable::from_pairs(keys.into_iter().chain(all));
    let mut room = MAX_SECRET_BYTES;
    let mut fuel = TOTAL_FUEL;
    let mut rendered = Data::new();
    for (key, source) in templates {
        let failure = |line, problem: &str| TemplateError::Faulty {
            key: key.clone(),
            line,
            problem: problem.to_owned(),
        };
        let source = bytes::to_text(source.as_bytes());
        nesting::check(&source).map_err(|problem| failure(None, &problem))?;
        // Compiling has seen no value yet, so its own words are safe.
        let template = ENVIRONMENT.template_from_str(&source).map_err(|error| {
            let (detail, hint) = (error.detail().unwrap_or("cannot be compiled"), hints::for_syntax(&source));
            failure(error.line(), &format!("{}: {detail}{hint}", error.kind()))
        })?;
        let mut output = Bounded(Zeroizing::new(Vec::new()));
        let finished = template
            .render_captured_to(variables.clone(), &mut output)
            .map_err(|error| failure(error.line(), &explain(&error, &template, variables)))?;
        let spent = finished.state().fuel_levels().map_or(0, |(spent, _)| spent);
        let value = bytes::from_text(&String::from_utf8_lossy(&output.0));
        room = room.checked_sub(value.len()).ok_or_else(|| failure(None, TOO_LARGE))?;
        fuel = fuel.checked_sub(spent).ok_or_else(|| failure(None, TOO_SLOW))?;
        rendered.insert(key.clone(), Value::new(value));
    }
    Ok(rendered)
}

const TOO_LARGE: &str = "the output is larger than the 1 MiB that a Secret holds";
const TOO_SLOW: &str = "it takes too many steps or too much memory; simplify it";

/// The engine's own details can quote a value, so only the kind of error and the template's text are used.
fn explain(error: &minijinja::Error, template: &minijinja::Template, variables: &Variable) -> String {
    if let Some(Safe(problem)) = std::error::Error::source(error).and_then(|source| source.downcast_ref()) {
        return (*problem).to_owned();
    }
    let names = Vec::from_iter(variables.try_iter().into_iter().flatten().map(|name| name.to_string()));
    let hint = hints::for_key(template.source(), &names);
    match error.kind() {
        ErrorKind::UnknownFilter => {
            let is_unknown = |name: &&str| {
                let tried = ENVIRONMENT.render_str(&format!("{{{{ ''|{name} }}}}"), ());
                tried.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
            };
            let name = hints::filters(template.source(), error.line()).find(is_unknown).unwrap_or_default();
            format!("unknown filter {name}").trim_end().to_owned() + &hints::for_filter(name)
        }
        ErrorKind::OutOfFuel => TOO_SLOW.to_owned(),
        ErrorKind::WriteFailure => TOO_LARGE.to_owned(),
        ErrorKind::UndefinedError => {
            let is_known = |name: &str| {
                variables.get_attr(name).is_ok_and(|found| !found.is_undefined())
                    || ENVIRONMENT.globals().any(|(global, _)| global == name)
            };
            let mut unknown: Vec<_> =
                template.undeclared_variables(false).into_iter().filter(|name| !is_known(name)).collect();
            unknown.sort_unstable();
            let known = &names[..names.len().min(20)];
            let subject =
                if unknown.is_empty() { "a key or attribute".to_owned() } else { unknown.join(", ") };
            format!("{subject} is undefined; the names here are: {}{hint}", known.join(", "))
        }
        kind => format!("{kind}{hint}"),
    }
}

struct Bounded(Zeroizing<Vec<u8>>);

impl io::Write for Bounded {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if self.0.len() + text.len() > MAX_SECRET_BYTES * bytes::WIDEST {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write(text)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
