//! The page's files. They hold nothing of the rig, and so need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The page can load only these files, talk only to this server, and never turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($script:literal)*) => {&[
        ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
        ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
        ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
        $((concat!("/", $script), "text/javascript; charset=utf-8", include_str!(concat!("page/", $script)))),*
    ]};
}

/// The path, content type and text of each file.
const ASSETS: &[(&str, &str, &str)] = assets!(
    "axes.js" "cells.js" "charts.js" "colours.js" "controls.js" "elements.js" "fields.js" "images.js" "law.js"
    "link.js" "main.js" "maps.js" "numbers.js" "panel.js" "parts.js" "plane.js" "recorder.js" "requests.js" "status.js"
    "upkeep.js"
);

pub fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|asset| asset.0 == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.iter().fold(Router::new(), |router, &(path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        router.route(path, get(async move || (headers.clone(), text)))
    })
}
