package runtime

func (h *Host) BlankPath(spec Spec) string { return h.blankPath(spec) }
