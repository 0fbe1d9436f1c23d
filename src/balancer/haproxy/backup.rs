//! Whether a backend has a `backup` server, which takes its requests after a reload has emptied it.

use super::connections::{Abort, Connections};
use super::parse;
use crate::app::balancer::Call;

pub async fn exists(connections: &Connections, call: &Call<'_>) -> Result<bool, Abort> {
    let name = &call.pool.name;
    let mut loan = connections.borrow(&call.caller(), None).await?;
    loan.send_if_current(&[&format!("show servers state {name}")])
        .await?;
    let backend = parse::backend(&String::from_utf8_lossy(&loan.reply().await?), name)?;
    let Some(id) = backend.id else {
        return Ok(false);
    };
    loan.send(&[&format!("show stat #{id} 4 -1")]).await?;
    let reply = loan.reply().await?;
    Ok(parse::has_backup(&String::from_utf8_lossy(&reply))?)
}
