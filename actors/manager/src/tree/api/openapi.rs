//! What the OpenAPI document says of every route. The handlers say the rest.

use axum::body::Bytes;
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use hsm_rest::Failure;

#[derive(OpenApi)]
#[openapi(
    info(title = "hsm-secrets-operator", description = "Keeps secrets on PKCS#11 tokens"),
    security(("bearer" = [])),
    components(schemas(Failure))
)]
pub struct Frame;

/// Adds what all routes share. The result is text, which takes a twentieth of the memory of the parsed document.
pub fn finish(mut document: openapi::OpenApi) -> Bytes {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    let body = Content::new(Some(Ref::from_schema_name("Failure")));
    let failure = ResponseBuilder::new().description("A failure").content("application/json", body).build();
    for path in document.paths.paths.values_mut() {
        let methods = [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in methods.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    // It holds only strings and maps with string keys, which cannot fail to be written.
    document.to_json().unwrap_or_default().into()
}
