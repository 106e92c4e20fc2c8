//! The `grpc` actor: serves the manager on a port or a Unix socket.

mod in_flight;
mod service;

use std::{convert::Infallible, os::unix::net::UnixListener};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use hsm_listener::{Port, grpc};
use hsm_proto::{TreeService, tls::TlsFiles};
use hsm_supervisor::{Child, Inspector, Outcome};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::Router;

use crate::token::Handle;

type Serving = BoxFuture<'static, Outcome>;

pub fn on_socket(socket: UnixListener, token: &Handle, inspector: &Inspector) -> Child<Infallible> {
    child(token.clone(), inspector.clone(), move |router| {
        Ok(router
            .serve_with_incoming(UnixListenerStream::new(socket.try_clone()?.try_into()?))
            .err_into()
            .boxed())
    })
}

pub fn on_port(
    port: Port,
    tls: Option<TlsFiles>,
    token: &Handle,
    inspector: &Inspector,
) -> Outcome<Child<Infallible>> {
    // A certificate that is missing at the start is a mistake in the command line, so it ends the process.
    tls.as_ref().map(TlsFiles::load).transpose()?;
    Ok(child(token.clone(), inspector.clone(), move |router| {
        Ok(grpc::serve(port.clone(), tls.clone(), router).boxed())
    }))
}

fn child(
    token: Handle,
    inspector: Inspector,
    serve: impl Fn(Router) -> Outcome<Serving> + Send + Sync + 'static,
) -> Child<Infallible> {
    Child::from_fn("grpc", move |cx| {
        let agent = service::server(token.clone());
        let serving = serve(grpc::server().add_service(agent).add_service(TreeService::server(&inspector)))?;
        cx.run(serving);
        cx.report().healthy("Serving");
        Ok(())
    })
}
