//! The operator's commands.

mod check;
mod explain;
mod kubeconfig;
mod protect;
mod release;
mod status;
mod uninstall;
