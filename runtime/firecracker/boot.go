package firecracker

import (
	"context"
	"fmt"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"torpor/runtime/vmm"
)

// Firecracker's keyboard controller is there only to reset the machine, and is slow to probe.
const machineArgs = " reboot=k initcall_blacklist=i8042_init swiotlb=noforce"

// Boot makes a machine without a balloon: a Diff does not record the pages that one gives back.
func (p *process) Boot(ctx context.Context, m vmm.Machine, k vmm.Kernel) error {
	if err := checkHugePages(m); err != nil {
		return err
	}
	p.console.SendTo(m.Console)
	p.api.hugePages = m.HugePages
	return p.converse(ctx, func() error {
		if _, err := p.api.PutMachineConfiguration(ctx, &models.MachineConfiguration{
			VcpuCount: new(int64(p.shape.CPUs)), MemSizeMib: new(m.Memory.Size() >> 20), TrackDirtyPages: new(tracksDirtyPages(m)),
		}); err != nil {
			return err
		}
		if _, err := p.api.PutGuestBootSource(ctx, &models.BootSource{
			KernelImagePath: new(kernelPath), InitrdPath: initrdPath, BootArgs: k.Args + machineArgs,
		}); err != nil {
			return err
		}
		if err := p.addDevices(ctx); err != nil {
			return err
		}
		_, err := p.api.CreateSyncAction(ctx, &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)})
		return err
	})
}

func (p *process) addDevices(ctx context.Context) error {
	for i := range p.shape.Disks {
		id := fmt.Sprint(vmm.DiskPrefix, i)
		if _, err := p.api.PutGuestDriveByID(ctx, id, &models.Drive{
			DriveID: &id, PathOnHost: new(fmt.Sprint(diskPrefix, i)), IsRootDevice: new(false), IsReadOnly: new(false),
			CacheType: new(models.DriveCacheTypeWriteback), // the default ignores the guest's flushes
		}); err != nil {
			return err
		}
	}
	const id = "eth0"
	_, err := p.api.PutGuestNetworkInterfaceByID(ctx, id, &models.NetworkInterface{IfaceID: new(id), HostDevName: &p.box.Tap, GuestMac: p.box.MAC})
	return err
}
