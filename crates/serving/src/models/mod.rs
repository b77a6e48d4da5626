//! Which versions of which models are loaded. One thread, the [`Manager`], changes that; requests read the [`Catalog`].

mod catalog;
mod config;
mod folders;
mod loader;
mod manager;
mod route;
mod servable;
mod versions;
mod warmup;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::loader::Loader;
pub(crate) use self::manager::{Manager, Reload, Source};
pub(crate) use self::route::{Route, Wish};
pub(crate) use self::servable::Servable;
pub(crate) use self::versions::Retries;
