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

const ASSETS: [(&str, &str); 12] = assets![
    "index.html",
    "icon.svg",
    "base.css",
    "views.css",
    "actors.js",
    "api.js",
    "dom.js",
    "editor.js",
    "format.js",
    "main.js",
    "secrets.js",
    "tokens.js",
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
