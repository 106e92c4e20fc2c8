//! The web console: static files, embedded. All that it shows comes from the REST API, with the user's token.

use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};

/// Nothing inline and nothing from elsewhere; Trusted Types also closes `innerHTML` and its kin.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: [(&str, &str); 33] = assets![
    "actions.js",
    "actors.js",
    "api.js",
    "app.js",
    "base.css",
    "dialog.js",
    "diff.js",
    "dom.js",
    "draft.js",
    "editor.js",
    "entry.js",
    "format.js",
    "history.js",
    "icon.svg",
    "index.html",
    "main.js",
    "merge.js",
    "outcome.js",
    "pane.js",
    "paths.js",
    "reach.js",
    "remote.js",
    "resources.js",
    "review.js",
    "saving.js",
    "secrets.js",
    "sign-in.js",
    "tokens.js",
    "tree.js",
    "values.js",
    "views.css",
    "whitespace.js",
    "widgets.js",
];

pub fn routes() -> Router {
    let to_console = || get(async || (StatusCode::FOUND, [(header::LOCATION, "/web/")]));
    let mut router = Router::new().route("/", to_console()).route("/web", to_console());
    for (name, text) in ASSETS {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
        ];
        let route = format!("/web/{}", name.trim_start_matches("index.html"));
        router = router.route(&route, get(async move || (headers, text)));
    }
    router
}
