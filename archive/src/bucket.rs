//! Backups in a bucket of any S3-compatible service.

use std::{io::Write, time::Duration};

use futures::stream;
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use percent_encoding::percent_decode_str;
use reqwest::{Body, Certificate, RequestBuilder, Response, Url, header, redirect};
use rusty_s3::{Credentials, S3Action, UrlStyle, actions::ListObjectsV2};
use tokio::{fs::File, io::AsyncReadExt};

use super::{ArchiveError, Name, Result, Settings};

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const ENDPOINT: &str = "AWS_ENDPOINT_URL";
const REGION: &str = "AWS_REGION";
/// The certificates themselves, in PEM.
pub const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
pub const SETTINGS: [&str; 6] = [KEY_ID, SECRET_KEY, SESSION_TOKEN, ENDPOINT, REGION, CA_BUNDLE];

const DEFAULT_REGION: &str = "us-east-1";
/// How long a request's signature holds. It also covers a clock that is a little behind.
const SIGNED_FOR: Duration = Duration::from_secs(900);
const PATIENCE: Duration = Duration::from_secs(20);
/// A transfer slower than this, in bytes a second, counts as hung.
const SLOWEST: u64 = 32 << 10;
/// A page of 1,000 keys takes under 2 MB.
const MAX_LISTING_BYTES: usize = 4 << 20;
const MOST_PAGES: usize = 100;

pub struct Bucket {
    bucket: rusty_s3::Bucket,
    /// Empty, or with a slash at its end.
    folder: String,
    credentials: Credentials,
    http: reqwest::Client,
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(ArchiveError::Invalid(message.into()))
}

/// A signed URL opens the object to whoever reads it.
fn describe(error: reqwest::Error) -> String {
    hsm_supervisor::describe(&error.without_url())
}

impl Bucket {
    pub fn at(url: &Url, settings: &Settings) -> Result<Self> {
        // A Secret made from a file has a newline at its end.
        let setting = |name| {
            Some(str::from_utf8(settings.get(name)?.expose()).ok()?.trim()).filter(|text| !text.is_empty())
        };
        let option =
            |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
        let Some(name) = url.host_str().filter(|name| !name.is_empty()) else {
            return invalid("the URL names no bucket");
        };
        if !url.username().is_empty() || url.password().is_some() || url.port().is_some() {
            return invalid(
                "the URL is s3://BUCKET/FOLDER?endpoint=https://HOST:PORT, with the keys not in the URL",
            );
        }
        if url.query_pairs().any(|(key, _)| key != "endpoint" && key != "region") {
            return invalid("the URL's query takes only endpoint and region");
        }
        let Some((key, secret)) = setting(KEY_ID).zip(setting(SECRET_KEY)) else {
            return invalid(format!("a bucket needs {KEY_ID} and {SECRET_KEY}"));
        };
        let credentials = match setting(SESSION_TOKEN) {
            Some(token) => Credentials::new_with_token(key, secret, token),
            None => Credentials::new(key, secret),
        };
        let region = option("region").unwrap_or_else(|| setting(REGION).unwrap_or(DEFAULT_REGION).into());
        let (endpoint, style) = match option("endpoint").or(setting(ENDPOINT).map(String::from)) {
            Some(endpoint) => (endpoint, UrlStyle::Path),
            // Amazon's certificate does not cover a host name with more dots.
            None => (
                format!("https://s3.{region}.amazonaws.com"),
                if name.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost },
            ),
        };
        let bucket = Url::parse(&endpoint)
            .ok()
            .and_then(|endpoint| rusty_s3::Bucket::new(endpoint, style, name.to_owned(), region).ok());
        let Some(bucket) = bucket else {
            return invalid("the endpoint must be https://HOST or http://HOST, with any port");
        };
        let folder = percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy();
        let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        Ok(Self { http: client(bucket.base_url(), setting(CA_BUNDLE))?, bucket, folder, credentials })
    }

    fn key(&self, name: &Name) -> String {
        format!("{}{name}", self.folder)
    }

    fn failed(&self, action: &str) -> impl Fn(String) -> ArchiveError {
        move |cause| ArchiveError::at(&format!("{action} bucket {}", self.bucket.name()))(cause)
    }

    pub async fn list(&self) -> Result<Vec<Name>> {
        let (mut names, mut next, failed) = (Vec::new(), None::<String>, self.failed("list"));
        for _ in 0..MOST_PAGES {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(format!("{}hsm-", self.folder));
            action.with_delimiter("/");
            next.iter().for_each(|token| action.with_continuation_token(token.as_str()));
            let reply = send(self.http.get(action.sign(SIGNED_FOR)), PATIENCE).await.map_err(&failed)?;
            let page = ListObjectsV2::parse_response(&text_of(reply).await.map_err(&failed)?);
            let page =
                page.map_err(|_| failed("the endpoint does not answer as S3 does; check it".into()))?;
            // A service may escape the slashes of a key.
            let keys = page.contents.iter().map(|object| percent_decode_str(&object.key).decode_utf8_lossy());
            names.extend(keys.filter_map(|key| Name::parse(key.rsplit('/').next()?)));
            next = page.next_continuation_token;
            if next.is_none() {
                return Ok(names);
            }
        }
        Err(failed(format!("the folder has over {MOST_PAGES} pages of objects; use another")))
    }

    pub async fn put(&self, name: &Name, file: File) -> Result {
        let failed = self.failed("write to");
        let length = file.metadata().await.map_err(|error| failed(error.to_string()))?.len();
        let frames = stream::try_unfold(file, |mut file| async {
            let mut buffer = Vec::with_capacity(64 << 10);
            let is_end = file.read_buf(&mut buffer).await? == 0;
            Ok::<_, std::io::Error>((!is_end).then(|| (Frame::data(Bytes::from(buffer)), file)))
        });
        let url = self.bucket.put_object(Some(&self.credentials), &self.key(name)).sign(SIGNED_FOR);
        let request = self
            .http
            .put(url)
            .header(header::CONTENT_LENGTH, length)
            .body(Body::wrap(StreamBody::new(frames)));
        send(request, PATIENCE + Duration::from_secs(length / SLOWEST)).await.map(drop).map_err(failed)
    }

    pub async fn get(&self, name: &Name, out: &mut impl Write) -> Result {
        let url = self.bucket.get_object(Some(&self.credentials), &self.key(name)).sign(SIGNED_FOR);
        let get = async {
            let mut reply = send(self.http.get(url), PATIENCE).await?;
            while let Some(chunk) = next_chunk(&mut reply).await? {
                out.write_all(&chunk).map_err(|error| error.to_string())?;
            }
            Ok(())
        };
        get.await.map_err(self.failed("read a backup in"))
    }

    pub async fn delete(&self, name: &Name) -> Result {
        let url = self.bucket.delete_object(Some(&self.credentials), &self.key(name)).sign(SIGNED_FOR);
        send(self.http.delete(url), PATIENCE).await.map(drop).map_err(self.failed("delete a backup in"))
    }
}

fn client(endpoint: &Url, authorities: Option<&str>) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().redirect(redirect::Policy::none());
    if let Some(pem) = authorities {
        let found = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
        let Some(certificates) = found else {
            return invalid(format!("{CA_BUNDLE} holds no certificate in PEM"));
        };
        builder = builder.tls_certs_only(certificates);
    } else if endpoint.scheme() == "http" {
        // Spares loading the system's certificates, which may not exist.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(describe).map_err(ArchiveError::at("set up HTTPS"))
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = reqwest::Result<T>>,
) -> std::result::Result<T, String> {
    tokio::time::timeout(limit, step)
        .await
        .map_err(|_| "the endpoint did not answer in time")?
        .map_err(describe)
}

async fn next_chunk(reply: &mut Response) -> std::result::Result<Option<Bytes>, String> {
    within(PATIENCE, reply.chunk()).await
}

async fn text_of(mut reply: Response) -> std::result::Result<String, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut reply).await?.filter(|_| bytes.len() < MAX_LISTING_BYTES) {
        bytes.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

async fn send(request: RequestBuilder, limit: Duration) -> std::result::Result<Response, String> {
    let reply = within(limit, request.send()).await?;
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    // Only the code: the rest of a refusal quotes the request and its signature.
    let text = text_of(reply).await.unwrap_or_default();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    let code = code.filter(|code| code.len() <= 64 && code.chars().all(|c| c.is_ascii_alphanumeric()));
    let fix = match status.as_u16() {
        301 | 307 | 400 => "check the region and the endpoint",
        401 | 403 => "check the keys, and that they may list, get, put and delete objects",
        404 => "check that the bucket and the backup exist",
        _ => "see the service's own log",
    };
    Err(format!("it answered {status}{}; {fix}", code.map(|code| format!(" ({code})")).unwrap_or_default()))
}
