package demo

import (
	"bytes"
	"crypto/sha256"
	"image"
	"image/color"
	"image/png"
	"math"
	"time"
)

const thumbnailSize = 128

type vector struct{ x, y, z float64 }

func (a vector) plus(b vector) vector   { return vector{a.x + b.x, a.y + b.y, a.z + b.z} }
func (a vector) minus(b vector) vector  { return a.plus(b.times(-1)) }
func (a vector) times(k float64) vector { return vector{a.x * k, a.y * k, a.z * k} }
func (a vector) dot(b vector) float64   { return a.x*b.x + a.y*b.y + a.z*b.z }
func (a vector) unit() vector           { return a.times(1 / math.Sqrt(a.dot(a))) }

type ray struct{ from, towards vector }

type sphere struct {
	centre vector
	radius float64
}

// A thumbnailer ray-traces a ring of mirror balls, a little further turned each time.
type thumbnailer struct {
	turn    float64
	spheres []sphere
	picture *image.Gray
	encoded bytes.Buffer
	etag    [sha256.Size]byte
}

func serveThumbnails() {
	nameThread("thumbnails")
	t := &thumbnailer{picture: image.NewGray(image.Rect(0, 0, thumbnailSize, thumbnailSize))}
	for start := time.Now(); ; start = rest(start, 0.6) {
		t.makeThumbnail()
	}
}

func (t *thumbnailer) makeThumbnail() {
	t.arrangeScene()
	t.render()
	t.encoded.Reset()
	_ = png.Encode(&t.encoded, t.picture) // a buffer takes everything
	t.etag = sha256.Sum256(t.encoded.Bytes())
}

func (t *thumbnailer) arrangeScene() {
	t.turn += 0.05
	t.spheres = append(t.spheres[:0], sphere{vector{0, -1001, 0}, 1000}, sphere{vector{0, 0.5, 7}, 1.5})
	const ring = 16
	for i := range ring {
		sin, cos := math.Sincos(t.turn + 2*math.Pi*float64(i)/ring)
		t.spheres = append(t.spheres, sphere{vector{3 * sin, -0.5, 7 + 3*cos}, 0.5})
	}
}

func (t *thumbnailer) render() {
	for y := range thumbnailSize {
		for x := range thumbnailSize {
			towards := vector{float64(x)/thumbnailSize - 0.5, 0.3 - float64(y)/thumbnailSize, 1}.unit()
			light := t.trace(ray{vector{0, 1, 0}, towards}, 4)
			t.picture.SetGray(x, y, color.Gray{Y: uint8(255 * math.Pow(min(light, 1), 1/2.2))})
		}
	}
}

func (t *thumbnailer) trace(r ray, bounces int) float64 {
	hit, distance := t.nearestHit(r)
	if hit == nil {
		return 0.4 + 0.3*r.towards.y
	}
	point := r.from.plus(r.towards.times(distance))
	normal := point.minus(hit.centre).unit()
	light := t.shade(point, normal)
	if bounces == 0 {
		return light
	}
	mirrored := r.towards.minus(normal.times(2 * r.towards.dot(normal)))
	return 0.6*light + 0.4*t.trace(ray{point, mirrored}, bounces-1)
}

func (t *thumbnailer) shade(point, normal vector) float64 {
	light := 0.05
	for _, lamp := range []vector{{-6, 8, 0}, {5, 6, 3}} {
		towards := lamp.minus(point).unit()
		if shadow, _ := t.nearestHit(ray{point, towards}); shadow == nil {
			light += 0.5 * max(0, normal.dot(towards))
		}
	}
	return light
}

func (t *thumbnailer) nearestHit(r ray) (nearest *sphere, distance float64) {
	distance = math.Inf(1)
	for i := range t.spheres {
		s := &t.spheres[i]
		offset := s.centre.minus(r.from)
		along := offset.dot(r.towards)
		square := along*along - offset.dot(offset) + s.radius*s.radius
		if square < 0 {
			continue
		}
		if d := along - math.Sqrt(square); d > 1e-6 && d < distance {
			nearest, distance = s, d
		}
	}
	return nearest, distance
}
