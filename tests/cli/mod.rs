//! The operator's commands.

mod check;
mod explain;
mod kubeconfig;
mod protect;
mod protect_hazards;
mod release;
mod status;
mod uninstall;
