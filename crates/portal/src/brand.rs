//! The operator's name, logo and colour, and the origins that may frame the portal.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use axum::body::Bytes;
use url::Url;

const MAX_LOGO_BYTES: u64 = 1 << 20;
/// The least contrast that WCAG allows for text, with a little to spare.
const READABLE: f64 = 4.6;
const WHITE: Colour = Colour([255; 3]);
const BLACK: Colour = Colour([0; 3]);
/// Of the grounds that a link can stand on, the darkest in the light theme and the lightest in the dark one.
const LIGHT_GROUND: Colour = Colour([0xec, 0xec, 0xec]);
const DARK_GROUND: Colour = Colour([0x2c, 0x30, 0x38]);

/// Whose product the portal looks like.
#[derive(Clone, Default)]
pub struct Brand {
    /// The product's name.
    pub name: Option<String>,
    /// Shown before the name, and as the page's icon.
    pub logo: Option<Logo>,
    /// The colour of links and buttons.
    pub colour: Option<Colour>,
}

impl Brand {
    /// What the text calls the product.
    pub(crate) fn product(&self) -> &str {
        self.name.as_deref().unwrap_or("the application")
    }

    /// Overrides the shared stylesheet's colours. It darkens or lightens the colour until text in it can be read.
    pub(crate) fn stylesheet(&self) -> String {
        let Some(colour) = self.colour else { return String::new() };
        let (light, dark) =
            (colour.readable_on(LIGHT_GROUND, BLACK), colour.readable_on(DARK_GROUND, WHITE));
        let button = colour.readable_on(WHITE, BLACK);
        format!(":root {{ --accent: light-dark({light}, {dark}); --button: {button}; }}\n")
    }
}

/// An image.
#[derive(Clone)]
pub struct Logo {
    pub(crate) content_type: &'static str,
    pub(crate) bytes: Bytes,
}

impl Logo {
    /// Reads the file, whose name says what kind of image it is.
    pub fn read(path: &Path) -> Result<Self, String> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let content_type = match extension.as_str() {
            "svg" => "image/svg+xml",
            "png" => "image/png",
            "jpg" | "jpeg" => "image/jpeg",
            "webp" => "image/webp",
            _ => return Err("the name must end in .svg, .png, .jpg or .webp".into()),
        };
        if path.metadata().is_ok_and(|file| file.len() > MAX_LOGO_BYTES) {
            return Err("the file is larger than 1 MiB".into());
        }
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        Ok(Self { content_type, bytes: bytes.into() })
    }
}

/// Red, green and blue.
#[derive(Debug, Clone, Copy)]
pub struct Colour([u8; 3]);

impl Colour {
    /// The first colour on the way from this one to `end` that can be read on `ground`.
    fn readable_on(self, ground: Self, end: Self) -> Self {
        let mixed = |percent: u32| {
            let part = |index: usize| {
                u32::from(self.0[index]) * (100 - percent) + u32::from(end.0[index]) * percent
            };
            Self([0, 1, 2].map(|index| (part(index) / 100) as u8))
        };
        (0..100).map(mixed).find(|colour| colour.contrast(ground) >= READABLE).unwrap_or(end)
    }

    /// WCAG's contrast ratio.
    fn contrast(self, other: Self) -> f64 {
        let [one, other] = [self, other].map(|colour| colour.luminance() + 0.05);
        one.max(other) / one.min(other)
    }

    fn luminance(self) -> f64 {
        let [red, green, blue] = self.0.map(|part| match f64::from(part) / 255.0 {
            low @ ..=0.04045 => low / 12.92,
            high => ((high + 0.055) / 1.055).powf(2.4),
        });
        0.2126 * red + 0.7152 * green + 0.0722 * blue
    }
}

impl FromStr for Colour {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text
            .trim()
            .trim_start_matches('#')
            .chars()
            .map(|digit| digit.to_digit(16).map(|it| it as u8));
        match digits.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[red, green, blue]) => Ok(Self([red, green, blue].map(|digit| digit * 17))),
            Some(six @ [_, _, _, _, _, _]) => {
                Ok(Self([0, 2, 4].map(|at| six[at] * 16 + six[at + 1])))
            }
            _ => Err("give three or six hexadecimal digits, such as '#0f766e'"),
        }
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [red, green, blue] = self.0;
        write!(f, "#{red:02x}{green:02x}{blue:02x}")
    }
}

/// An origin as a content security policy writes it. Its host may start with `*.`.
#[derive(Debug, Clone)]
pub struct FrameOrigin(pub(crate) String);

impl FromStr for FrameOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |url: &Url| {
            let host = url.host_str().unwrap_or_default();
            let host = host.strip_prefix("*.").unwrap_or(host);
            matches!(url.scheme(), "http" | "https")
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
                && url.as_str() == format!("{}/", url.origin().ascii_serialization())
        };
        let url = Url::parse(text.trim()).ok().filter(is_plain);
        let url =
            url.ok_or("give a scheme, a host and perhaps a port, such as https://app.example.com")?;
        Ok(Self(url.origin().ascii_serialization()))
    }
}

#[test]
fn any_colour_becomes_readable_and_a_readable_one_stays() {
    let stylesheet =
        |text: &str| Brand { colour: text.parse().ok(), ..Brand::default() }.stylesheet();
    assert!(stylesheet("#0F766E").contains("--button: #0f766e"));
    for colour in ["ff0", "#000", "fff", "#e11d48"].map(|text| text.parse::<Colour>().unwrap()) {
        assert!(colour.readable_on(LIGHT_GROUND, BLACK).contrast(LIGHT_GROUND) >= 4.5);
        assert!(colour.readable_on(DARK_GROUND, WHITE).contrast(DARK_GROUND) >= 4.5);
    }
    assert!(["red", "#12345", "#ééé", "fff;}"].iter().all(|text| text.parse::<Colour>().is_err()));
}

#[test]
fn an_origin_cannot_widen_or_break_the_policy() {
    let read = |text: &str| text.parse::<FrameOrigin>().ok().map(|origin| origin.0);
    assert_eq!(read(" HTTPS://App.example.com:443/ ").unwrap(), "https://app.example.com");
    assert_eq!(read("https://*.example.com").unwrap(), "https://*.example.com");
    for wrong in
        ["*", "https://*", "app.example.com", "https://a.com/page", "https://a.com;script-src"]
    {
        assert_eq!(read(wrong), None, "{wrong}");
    }
}
