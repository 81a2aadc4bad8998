//! One interface for blocking handlers and tower services, so that the rest of the server is not generic.

use super::body::{Body, BoxError};
use crate::sync::Mutex;
use http::{Request, Response};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use tower_service::Service;

pub(super) enum Reply {
    Ready(Response<Body>),
    Pending(Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send>>),
}

/// Each connection has its own.
pub(super) type Handler = Box<dyn Fn(Request<Body>) -> Reply + Send + Sync>;

pub(super) fn wrap_function(
    function: Arc<impl Fn(Request<Body>) -> Response<Body> + Send + Sync + 'static>,
) -> Handler {
    Box::new(move |request| Reply::Ready(function(request)))
}

pub(super) fn wrap_service<S, B>(service: S) -> Handler
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    // A service need not be `Sync`.
    let service = Mutex::new(service);
    Box::new(move |request| {
        let mut service = service.lock().clone();
        Reply::Pending(Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
            Ok(service.call(request).await.map_err(Into::into)?.map(Body::new))
        }))
    })
}
