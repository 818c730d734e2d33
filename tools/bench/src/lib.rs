//! Redoubt's benchmarks. `docs/performance.md` says what each measures, and shows the results.
//!
//! A [`Group`] runs `redoubt` in a [`Lab`], as a user would, and gives [`Figure`]s. A [`Report`]
//! holds those, and becomes JSON, tables and plots.

mod figure;
mod groups;
mod lab;
mod page;
mod plot;
mod report;
mod rounds;
mod shell;
mod table;

pub use figure::{Figure, Kind, Published, Spread};
pub use groups::Group;
pub use lab::Lab;
pub use page::Page;
pub use report::{Measurement, Report};
