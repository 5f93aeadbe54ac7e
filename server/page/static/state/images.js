// Scales an image down to what a model can use. A phone's photo is many times that.

const MAX_PIXELS = 1920 * 1088; // A screenshot in full HD is left as it is.
const MAX_URL_LENGTH = 2_500_000;
const QUALITY = 0.85;
const SERVER_READS = /^data:(image\/(png|jpeg|webp|gif))?;/;

/**
 * Returns a data URL that the server takes, or nothing if this browser cannot read the image.
 * @type {(url: string) => Promise<string | undefined>}
 */
export async function scaled(url) {
  const image = Object.assign(new Image(), { src: url });
  await new Promise((resolve) => (image.onload = image.onerror = resolve));
  const { naturalWidth: width, naturalHeight: height } = image;
  if (!width || !height) return undefined;
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (width * height)));
  if (scale === 1 && url.length <= MAX_URL_LENGTH && SERVER_READS.test(url)) return url;

  const canvas = document.createElement("canvas");
  canvas.width = Math.max(1, Math.floor(width * scale));
  canvas.height = Math.max(1, Math.floor(height * scale));
  const context = canvas.getContext("2d");
  if (!context) return undefined;
  context.fillStyle = "white"; // JPEG would make what is transparent black.
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", QUALITY);
}
