//! Everything that a person reads, and the exports. It returns text and bytes, and prints nothing.
//!
//! Text from the traced program passes through [`text::inert`].

pub mod account;
pub mod budget;
pub mod colours;
pub mod diff;
pub mod documents;
pub mod dry_run;
pub mod export;
pub mod findings;
pub mod fixes;
pub mod flame;
pub mod folded;
pub mod html;
pub mod ignore;
pub mod inventory;
pub mod live_set;
pub mod mark_summary;
mod mark_table;
pub mod markdown;
pub mod model;
pub mod notices;
pub mod privacy;
pub mod ranks;
pub mod summary;
pub mod terminal;
pub mod text;
pub mod timeline;
pub mod verdict;
pub mod what_if;
pub mod wording;
