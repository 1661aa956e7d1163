package runtime

// Served says that the first response after a wake is done. It does not block.
func (vm *VM) Served() {
	vm.hurry(0)
	vm.setServed()
	go vm.learn()
}

// learn records the memory that the guest has used since its restore, to prefetch next time.
func (vm *VM) learn() {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	vm.learnLocked()
}

func (vm *VM) learnLocked() {
	if !vm.learning || vm.paused || !vm.cell.alive() {
		return
	}
	vm.learning = false
	if touched := vm.cell.process.Touched(); len(touched) > 0 {
		vm.hot = touched
	}
}
