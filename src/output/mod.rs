//! Where results and messages go.

mod console;
mod files;
mod progress;

pub use console::{holding_back, say, show, show_unless_held, without_summaries};
pub use files::{
    check_export_name, check_folder_name, check_output, check_svg_name, hidden_file_in, print, print_json,
    replace_file, write_file,
};
pub use progress::ProgressLine;
