//! The text of `PYTORCH_CUDA_ALLOC_CONF`, and the sizes that follow from it.

use super::{
    LARGEST_SMALL_BLOCK, MIB, OWN_SEGMENT_FROM, OWN_SEGMENT_STEP, Release, SMALL_SEGMENT, SMALLEST_BLOCK,
};

/// Divisions can be set for each power of two from 1 MiB on.
const DIVISION_RANGES: usize = 16;
const DEFAULT_LARGE_SEGMENT: u64 = 20 * MIB;
const VARIABLES: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

/// The options that bear on a device's memory, with the release that brought each.
const OPTIONS: [(&str, Release); 8] = [
    ("expandable_segments", Release::FIRST_WITH_EXPANDABLE_SEGMENTS),
    ("max_split_size_mb", Release(2, 0)),
    ("roundup_power2_divisions", Release(2, 0)),
    ("garbage_collection_threshold", Release(2, 0)),
    ("max_non_split_rounding_mb", Release(2, 6)),
    ("per_process_memory_fraction", Release(2, 10)),
    ("large_segment_size_mb", Release(2, 11)),
    ("backend", Release(2, 0)),
];
/// Those that change nothing that the model follows.
const OTHER_OPTIONS: [&str; 10] = [
    "release_lock_on_cudamalloc",
    "graph_capture_record_stream_reuse",
    "throw_on_cudamalloc_oom",
    "pinned_use_cuda_host_register",
    "pinned_num_register_threads",
    "pinned_use_background_threads",
    "pinned_reserve_segment_size_mb",
    "pinned_max_round_threshold_mb",
    "pinned_max_cached_size_mb",
    "pinned_free_catch_all",
];

#[derive(Clone, Debug, PartialEq)]
pub struct AllocatorSettings {
    /// Each option and its value, spelt as PyTorch wants them.
    options: Vec<(String, String)>,
    pub is_expandable: bool,
    pub(super) max_split: u64,
    pub(super) max_non_split_rounding: u64,
    pub(super) large_segment: u64,
    pub(super) garbage_threshold: Option<f64>,
    pub memory_fraction: Option<f64>,
    divisions: [u64; DIVISION_RANGES],
}

#[derive(Clone, Debug, PartialEq)]
pub enum SettingError {
    Unknown { name: String, similar: Option<&'static str> },
    NoValue(String),
    BadValue { name: String, value: String },
    NotInRelease { name: String, first: Release, release: Release },
    OtherBackend,
}

impl Default for AllocatorSettings {
    fn default() -> Self {
        Self {
            options: Vec::new(),
            is_expandable: false,
            max_split: u64::MAX,
            max_non_split_rounding: DEFAULT_LARGE_SEGMENT,
            large_segment: DEFAULT_LARGE_SEGMENT,
            garbage_threshold: None,
            memory_fraction: None,
            divisions: [0; DIVISION_RANGES],
        }
    }
}

impl AllocatorSettings {
    pub fn option_names() -> impl Iterator<Item = &'static str> {
        OPTIONS.into_iter().map(|(name, _)| name)
    }

    /// Also takes a whole line from a shell script, any case, and `=` for `:`.
    pub fn parse(text: &str, release: Release) -> Result<Self, SettingError> {
        let mut settings = Self::default();
        for (name, value) in split_options(text) {
            settings.set(name, &value, release)?;
        }
        Ok(settings)
    }

    /// For a text that PyTorch has accepted. What the model does not know is kept for [`Self::text`].
    pub fn recorded(text: &str, release: Release) -> Self {
        let mut settings = Self::default();
        for (name, value) in split_options(text) {
            if settings.set(name.clone(), &value, release).is_err() && !value.is_empty() {
                settings.options.push((name, value));
            }
        }
        settings
    }

    /// With these options in place of its own of the same names.
    pub fn with(&self, options: &str, release: Release) -> Self {
        Self::recorded(&format!("{},{options}", self.text()), release)
    }

    /// A running job's new text resets three options, and keeps the others.
    pub(super) fn changed_to(&self, text: &str, release: Release) -> Result<Self, SettingError> {
        let mut settings = Self {
            max_split: u64::MAX,
            garbage_threshold: None,
            divisions: [0; DIVISION_RANGES],
            ..self.clone()
        };
        for (name, value) in split_options(text) {
            settings.set(name, &value, release)?;
        }
        Ok(settings)
    }

    /// As PyTorch takes it.
    pub fn text(&self) -> String {
        Vec::from_iter(self.options.iter().map(|(name, value)| format!("{name}:{value}"))).join(",")
    }

    pub fn has_garbage_threshold(&self) -> bool {
        self.garbage_threshold.is_some()
    }

    pub fn has_max_split(&self) -> bool {
        self.max_split != u64::MAX
    }

    pub fn has_divisions(&self) -> bool {
        self.divisions.iter().any(|&divisions| divisions > 0)
    }

    /// Whether the allocator does the same under both, however they are spelt.
    pub fn acts_like(&self, other: &Self) -> bool {
        Self { options: Vec::new(), ..self.clone() } == Self { options: Vec::new(), ..other.clone() }
    }

    #[inline]
    pub(crate) fn block_size(&self, bytes: u64, release: Release) -> u64 {
        if bytes < SMALLEST_BLOCK {
            return SMALLEST_BLOCK;
        }
        let range = bytes.ilog2().saturating_sub(MIB.ilog2()) as usize;
        let divisions = self.divisions[range.min(DIVISION_RANGES - 1)];
        match divisions {
            1 if release.keeps_size_with_one_division() => bytes,
            2.. if bytes > SMALLEST_BLOCK.saturating_mul(divisions) => {
                bytes.next_multiple_of((1 << bytes.ilog2()) / divisions)
            }
            _ => bytes.next_multiple_of(SMALLEST_BLOCK),
        }
    }

    pub(crate) fn segment_size(&self, block_size: u64) -> u64 {
        match block_size {
            ..=LARGEST_SMALL_BLOCK => SMALL_SEGMENT,
            _ if block_size < OWN_SEGMENT_FROM => self.large_segment,
            _ => block_size.next_multiple_of(OWN_SEGMENT_STEP),
        }
    }

    fn set(&mut self, name: String, value: &str, release: Release) -> Result<(), SettingError> {
        let known = OPTIONS.iter().find(|(known, _)| *known == name);
        if known.is_none() && !OTHER_OPTIONS.contains(&name.as_str()) {
            return Err(SettingError::Unknown { similar: similar_option(&name), name });
        }
        if let Some(&(_, first)) = known.filter(|(_, first)| *first > release) {
            return Err(SettingError::NotInRelease { name, first, release });
        }
        if value.is_empty() {
            return Err(SettingError::NoValue(name));
        }
        if name == "backend" && value.eq_ignore_ascii_case("cudaMallocAsync") {
            return Err(SettingError::OtherBackend);
        }
        let value = match value.to_ascii_lowercase().as_str() {
            "true" => "True",
            "false" => "False",
            _ => value,
        };
        let bad_value = || SettingError::BadValue { name: name.clone(), value: value.into() };
        self.apply(&name, value, release).ok_or_else(bad_value)?;
        self.options.retain(|(other, _)| *other != name);
        self.options.push((name, value.into()));
        Ok(())
    }

    fn apply(&mut self, name: &str, value: &str, release: Release) -> Option<()> {
        let bytes_from = |least: u64| {
            let bytes = u64::from(value.parse::<u32>().ok()?) * MIB;
            (bytes >= least).then_some(bytes)
        };
        let share = || value.parse::<f64>().ok().filter(|share| *share > 0.0 && *share <= 1.0);
        match name {
            "expandable_segments" => self.is_expandable = value.to_ascii_lowercase().parse().ok()?,
            "max_split_size_mb" => self.max_split = bytes_from(self.large_segment)?,
            "max_non_split_rounding_mb" => self.max_non_split_rounding = bytes_from(self.large_segment)?,
            "large_segment_size_mb" => self.large_segment = bytes_from(OWN_SEGMENT_FROM + 1)?,
            "garbage_collection_threshold" => {
                self.garbage_threshold = Some(share().filter(|share| *share < 1.0)?)
            }
            "per_process_memory_fraction" => {
                self.memory_fraction = Some(share()?).filter(|share| *share < 1.0)
            }
            "roundup_power2_divisions" => self.divisions = parse_divisions(value, release)?,
            "backend" => (value == "native").then_some(())?,
            _ => {}
        }
        Some(())
    }
}

/// Names in lower case, and values with no spaces. A missing value is empty.
fn split_options(text: &str) -> Vec<(String, String)> {
    let text = text.trim();
    let text = text.strip_prefix("export ").unwrap_or(text);
    let text = text.replace(|character: char| character.is_whitespace() || "\"'".contains(character), "");
    let assigned = text
        .split_once('=')
        .filter(|(name, _)| VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name)));
    let text = assigned.map_or(text.as_str(), |(_, value)| value);
    let mut is_in_list = false;
    let ends_option = |character| {
        is_in_list = character == '[' || is_in_list && character != ']';
        character == ',' && !is_in_list
    };
    let options = text
        .split(ends_option)
        .filter(|option| !option.is_empty() && !option.eq_ignore_ascii_case("default"));
    let parts = options.map(|option| option.split_once([':', '=']).unwrap_or((option, "")));
    parts.map(|(name, value)| (name.to_ascii_lowercase(), value.into())).collect()
}

fn similar_option(name: &str) -> Option<&'static str> {
    const SIMILAR_FROM: f64 = 0.8;
    let all = AllocatorSettings::option_names().chain(OTHER_OPTIONS);
    let scored = all.map(|known| (strsim::jaro_winkler(name, known), known));
    let (score, best) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (score >= SIMILAR_FROM).then_some(best)
}

/// `4`, or `[256:1,512:2,>:8]`, in which each size in MiB starts a range.
fn parse_divisions(value: &str, release: Release) -> Option<[u64; DIVISION_RANGES]> {
    let power_of_two = |text: &str| text.parse::<u64>().ok().filter(|number| number.is_power_of_two());
    let Some(list) = value.strip_prefix('[') else { return Some([power_of_two(value)?; DIVISION_RANGES]) };
    let mut all = [0; DIVISION_RANGES];
    let mut last = None;
    for entry in list.strip_suffix(']')?.split(',') {
        let (size, divisions) = entry.split_once(':')?;
        let divisions = if divisions == "0" { 0 } else { power_of_two(divisions)? };
        if size == ">" {
            let from = last.unwrap_or(0) + usize::from(!release.replaces_last_division());
            all[from..].fill(divisions);
            continue;
        }
        let range = (power_of_two(size)?.ilog2() as usize).min(DIVISION_RANGES - 1);
        let from = if last.is_none() { 0 } else { range };
        all[from..=range].fill(divisions);
        last = Some(range);
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<AllocatorSettings, SettingError> {
        AllocatorSettings::parse(text, Release::ASSUMED)
    }

    #[test]
    fn a_setting_is_the_same_however_it_is_typed() {
        let clean = "expandable_segments:True,roundup_power2_divisions:[256:1,>:8]";
        for typed in [
            " Expandable_Segments = true , roundup_power2_divisions: [256:1, >:8],\r\n",
            "export PYTORCH_CUDA_ALLOC_CONF=\"expandable_segments:True,roundup_power2_divisions:[256:1,>:8]\"",
            "PYTORCH_ALLOC_CONF=expandable_segments:False,expandable_segments:TRUE,roundup_power2_divisions:[256:1,>:8]",
        ] {
            assert_eq!(parse(typed), parse(clean));
        }
        assert_eq!(parse(clean).unwrap().text(), clean);
    }

    #[test]
    fn an_added_option_keeps_the_others() {
        let recorded =
            AllocatorSettings::recorded("from_the_future:3,expandable_segments:False", Release::ASSUMED);
        let changed = recorded.with("expandable_segments:True", Release::ASSUMED);
        assert_eq!(changed.text(), "from_the_future:3,expandable_segments:True");
    }
}
