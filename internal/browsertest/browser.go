// Package browsertest drives the Chromium on PATH, for tests. With TORPOR_SCREENSHOTS set to a
// directory, they leave pictures there.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// Browser is one tab. Its methods fail the test.
type Browser struct {
	t   testing.TB
	ctx context.Context
}

// Start opens a browser that ends with the test. An exception that a page does not catch, or a
// breach of its content security policy, fails the test.
func Start(t testing.TB) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Type == chromedp.ConsoleException || message.Source == "security" {
				t.Errorf("in the browser: %s", message.Text)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stop()
		<-watched
	})
	b := &Browser{t, ctx}
	b.Resize(1280, 800)
	return b
}

func run[T any](b *Browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func must[T any](b *Browser, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := run(b, action)
	if err != nil {
		b.t.Fatalf("%s: %v", what, err)
	}
	return result
}

// Resize sets the size of the page.
func (b *Browser) Resize(width, height int64) {
	b.t.Helper()
	must(b, "resize", chromedp.EmulateViewport(width, height))
}

// Open loads a page.
func (b *Browser) Open(url string) {
	b.t.Helper()
	must(b, "open "+url, chromedp.Navigate(url))
}

// Type presses keys, wherever the focus is.
func (b *Browser) Type(keys string) {
	b.t.Helper()
	must(b, "type", chromedp.KeyEvent(keys))
}

// Click clicks the first element that matches, once it is there and enabled.
func (b *Browser) Click(selector string) {
	b.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	b.Await(element + `.checkVisibility() && !` + element + `.matches(":disabled, [aria-disabled]")`)
	at := Eval[[2]float64](b, `(e => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+element+`)`)
	must(b, "click "+selector, chromedp.MouseClickXY(at[0], at[1]))
}

// Eval returns the value of a JavaScript expression, or of the promise that it gives.
func Eval[T any](b *Browser, expression string) T {
	b.t.Helper()
	return must(b, expression, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Await waits until an expression is truthy, through navigations too.
func (b *Browser) Await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		holds, err := run(b, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if holds {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s (%v); the page says:\n%.3000s", expression, err, Eval[string](b, "document.body.innerText"))
		}
	}
}

// See waits until an element shows a text.
func (b *Browser) See(selector, text string) {
	b.t.Helper()
	b.Await(fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))", selector, text))
}

// Shoot saves a picture of the page, if pictures are wanted.
func (b *Browser) Shoot(name string) {
	b.t.Helper()
	if dir := os.Getenv("TORPOR_SCREENSHOTS"); dir != "" {
		if err := os.WriteFile(filepath.Join(dir, name+".png"), must(b, "screenshot", chromedp.CaptureScreenshot()), 0o644); err != nil {
			b.t.Fatal(err)
		}
	}
}
