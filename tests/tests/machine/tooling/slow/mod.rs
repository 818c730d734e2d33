//! The two ways to install Redoubt, each as a user who is not root.

mod archive;
mod cargo_install;
mod user;
